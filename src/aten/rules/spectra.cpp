// What follows from singular values and symmetric eigenvalues. The vectors are left out on purpose:
// their signs are LAPACK's own choice, which no graph can repeat.
#include <cmath>

#include "aten/parts/matrices.h"
#include "aten/parts/numerics.h"
#include "aten/parts/ordering.h"
#include "aten/parts/reducing.h"

namespace opcast {
namespace {

Value symmetric_from(Value matrix, bool upper) {
  const Value half = triangle(matrix, upper);
  const Value on_diagonal = equal(identity_like(matrix, matrix.dim(-1), matrix.dim(-1)), 1);
  return where(on_diagonal, half, half + transposed(half));
}

Value singular_values(Value matrix) {
  const Dim count = min(matrix.dim(-2), matrix.dim(-1));
  return sorted_along(singular_triplets(matrix).values, -1, count, true, false).values;
}

// Shifted until none is negative, the eigenvalues are the singular values.
Value eigenvalues(Value symmetric) {
  const Dim size = symmetric.dim(-1);
  const int64_t rank = symmetric.rank();
  const Value shift = vector_norm(symmetric, 2, {rank - 2, rank - 1}, true);
  const Value vectors =
      singular_triplets(symmetric + identity_like(symmetric, size, size) * shift).right;
  // Rayleigh quotients, which do not carry the shift's rounding.
  const Value values = sum_over(vectors * matrix_product(symmetric, vectors), {rank - 2});
  return sorted_along(values, -1, size, false, false).values;
}

Value operand(const Call& c) {
  return c.flag("hermitian") ? symmetric_from(c.self(), false) : c.self();
}

// Which singular values count as not 0, under the call's tolerances.
Value is_significant(const Call& c, Value values) {
  const auto per_matrix = [&](const Arg& tolerance) {
    return unsqueeze(to_tensor(c.builder(), tolerance, values.dtype()), {-1});
  };
  const Value absolute = per_matrix(c["atol"].value_or(c["tol"]).value_or(0.0));
  const Arg given = c["rtol"].value_or(c["rcond"]);
  const Dim longer = max(c.self().dim(-2), c.self().dim(-1));
  const Value usual = size_like(values, longer) * float_epsilon(values.dtype());
  const Value relative = !given.is_none() ? per_matrix(given)
                         : c.has("tol")   ? per_matrix(0.0)
                                          : where(greater(absolute, 0), 0, usual);
  const Value largest = vector_norm(values, kInfinity, {values.rank() - 1}, true);
  return greater(values, maximum(absolute, relative * largest));
}

Arg pseudo_inverse(const Call& c) {
  const SingularTriplets svd = singular_triplets(operand(c));
  const Value scales = where(is_significant(c, svd.values), 1.0 / svd.values, 0);
  return matrix_product(svd.right * unsqueeze(scales, {-2}), transposed(svd.left));
}

// V diag(scales) V^T
Value scaled_along(Value vectors, Value scales) {
  return matrix_product(vectors * unsqueeze(scales, {-2}), transposed(vectors));
}

Arg condition_number(const Call& c) {
  const Value a = c.self();
  const Arg order = c["p"].value_or(2);
  if (a.numel() == 0) return full(c.builder(), batch_shape(a), 0, a.dtype());
  if (order.is_constant_number() && std::abs(order.number()) == 2) {
    const Value values = singular_values(a);
    const Value largest = select(values, -1, 0);
    const Value smallest = select(values, -1, -1);
    return order.number() > 0 ? largest / smallest : smallest / largest;
  }
  const Value norm = c.call("linalg_matrix_norm", {a, order});
  const Value ratio = norm * c.call("linalg_matrix_norm", {inverse(a), order});
  return where(is_nan(ratio), kInfinity, ratio);
}

}  // namespace

void add_spectra_rules(LoweringRules& rules) {
  rules.add("linalg_svdvals", [](const Call& c) { return singular_values(c.self()); });
  // A model that uses the vectors is refused.
  rules.add({"linalg_svd", "_linalg_svd", "svd"}, [](const Call& c) {
    return Args{Arg(), singular_values(c.self()), Arg()};
  });
  rules.add({"linalg_eigh", "_linalg_eigh"}, [](const Call& c) {
    return Args{c.call("linalg_eigvalsh", {c.self(), c["UPLO"]}), Arg()};
  });
  rules.add("linalg_eigvalsh", [](const Call& c) {
    const std::string& side = c["UPLO"].string();
    return eigenvalues(symmetric_from(c.self(), side == "U" || side == "u"));
  });
  rules.add({"linalg_pinv", "pinverse"}, pseudo_inverse);
  rules.add("linalg_matrix_rank", [](const Call& c) {
    const Value counted = is_significant(c, singular_values(operand(c)));
    return sum_over(cast(counted, DType::I64), {counted.rank() - 1});
  });
  rules.add("linalg_cond", condition_number);
  rules.add("linalg_matrix_sqrth", [](const Call& c) {
    const SingularTriplets svd = singular_triplets(symmetric_from(c.self(), false));
    return scaled_along(svd.right, sqrt(svd.values));
  });
  rules.add("linalg_polar", [](const Call& c) {
    const SingularTriplets svd = singular_triplets(c.self());
    return Args{matrix_product(svd.left, transposed(svd.right)),
                scaled_along(svd.right, svd.values)};
  });
}

}  // namespace opcast
