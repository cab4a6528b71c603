// Factorisations of batches of real matrices, which lie in the last two axes.
#pragma once

#include "builder/ops.h"

namespace opcast {

Value transposed(Value matrix);
// The leading axes, followed by `last`.
Dims batch_shape(Value matrix, const Dims& last = {});
// With the batch axes and dtype of `like`.
Value identity_like(Value like, const Dim& rows, const Dim& columns);
Value main_diagonal(Value matrix);
// Keeps the diagonal and what lies on one side of it.
Value triangle(Value matrix, bool upper);
// Row i of the result is row order[..., i].
Value permuted_rows(Value matrix, Value order);

// Gaussian elimination with partial pivoting.
struct LuFactors {
  Value packed;  // U, and below the diagonal L without its unit diagonal
  Value swaps;   // step k exchanged the rows k and swaps[..., k]
  Value order;   // L U = permuted_rows(matrix, order)
};
LuFactors lu_factors(Value matrix);
// The order of `rows` rows after the exchanges.
Value order_after(Value swaps, const Dim& rows);
// X with A X = B, or with its transpose.
Value lu_solution(const LuFactors& a, Value b, bool transpose = false);
Value inverse(Value matrix);

// X with A X = B. Reads one triangle of A; the batch axes broadcast.
Value triangular_solution(Value a, Value b, bool upper, bool unit_diagonal = false);

// Reads the lower triangle. `failed` is the order of the first minor that is not positive, or 0.
struct CholeskyFactor {
  Value lower, failed;
};
CholeskyFactor cholesky_factor(Value matrix);

// R, and below the diagonal the Householder vectors, whose scales are `tau`.
struct Reflectors {
  Value packed, tau;
};
Reflectors qr_reflectors(Value matrix);
// Q B, or with Q's transpose.
Value apply_reflectors(const Reflectors& q, Value b, bool transpose);

// matrix = left * diag(values) * right^T. The values are not sorted, and the signs are arbitrary.
struct SingularTriplets {
  Value left, values, right;
};
SingularTriplets singular_triplets(Value matrix);

}  // namespace opcast
