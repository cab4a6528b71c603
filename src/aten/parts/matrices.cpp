// Each step works on the whole matrix under a mask, so that shapes never change within a loop.
#include "aten/parts/matrices.h"

#include <utility>

#include "aten/parts/iterating.h"
#include "aten/parts/numerics.h"
#include "aten/parts/reducing.h"

namespace opcast {
namespace {

Value as_column(Value vector) { return unsqueeze(vector, {-1}); }
Value as_row(Value vector) { return unsqueeze(vector, {-2}); }
Value row_numbers(Value matrix) { return as_column(iota(matrix.builder(), matrix.dim(-2))); }
Value column_numbers(Value matrix) { return iota(matrix.builder(), matrix.dim(-1)); }
// These keep the axis.
Value row_at(Value matrix, Value k) { return gather(matrix, unsqueeze(k, {0}), -2); }
Value column_at(Value matrix, Value k) { return gather(matrix, unsqueeze(k, {0}), -1); }
Value nonzero_or_one(Value x) { return where(equal(x, 0), 1, x); }
Dim shorter_side(Value matrix) { return min(matrix.dim(-2), matrix.dim(-1)); }

Value exchange(Value positions, Value a, Value b) {
  return where(equal(positions, a), b, where(equal(positions, b), a, positions));
}

Value with_batch(Value matrix, const Dims& batch) {
  Dims shape = batch;
  shape.insert(shape.end(), {matrix.dim(-2), matrix.dim(-1)});
  return expand(matrix, shape);
}

// (I - tau v v^T) x, for the k-th Householder vector.
Value reflected(Value column, Value tau, Value k, Value x) {
  const Value rows = row_numbers(column);
  const Value v = where(greater(rows, k), column, cast(equal(rows, k), column.dtype()));
  return x - v * (tau * reduce_sum(v * x, {-2}, true));
}

// One round of one-sided Jacobi: rotates each column against its partner until the two are
// orthogonal, and the columns of `basis` alike. Also says whether a pair was far from that.
Values rotate_pairs(Value columns, Value basis, Value partner) {
  const Value own = column_numbers(columns);
  const Value other = gather(columns, partner, -1);
  const Value length = reduce_sum(square(columns), {-2}, true);
  const Value other_length = gather(length, partner, -1);
  const Value overlap = reduce_sum(columns * other, {-2}, true);
  const double epsilon = float_epsilon(columns.dtype());
  const Value noise = reduce_max(length, {-1}, true) * (epsilon * epsilon);
  const Value turns =
      logical_and(not_equal(own, partner),
                  greater(abs(overlap), sqrt(length) * sqrt(other_length) * epsilon + noise));
  const Value ratio = (other_length - length) / (overlap * 2);
  // Partners must turn opposite ways, also when their lengths are equal.
  const Value forward = where(equal(ratio, 0), less(own, partner), greater(ratio, 0));
  const Value size = 1.0 / (abs(ratio) + sqrt(square(ratio) + 1));
  const Value tangent = where(turns, where(forward, size, -size), 0);
  const Value cosine = 1.0 / sqrt(square(tangent) + 1);
  return {(columns - other * tangent) * cosine,
          (basis - gather(basis, partner, -1) * tangent) * cosine, any_of(turns)};
}

}  // namespace

Value transposed(Value matrix) { return swap_axes(matrix, -1, -2); }

Dims batch_shape(Value matrix, const Dims& last) {
  require(matrix.rank() >= 2, "a matrix needs two axes");
  Dims shape(matrix.shape().begin(), matrix.shape().end() - 2);
  shape.insert(shape.end(), last.begin(), last.end());
  return shape;
}

Value identity_like(Value like, const Dim& rows, const Dim& columns) {
  Builder& b = like.builder();
  const Value ones = cast(equal(as_column(iota(b, rows)), iota(b, columns)), like.dtype());
  return expand(ones, batch_shape(like, {rows, columns}));
}

Value main_diagonal(Value matrix) {
  const Value flat = reshape(matrix, batch_shape(matrix, {matrix.dim(-2) * matrix.dim(-1)}));
  return gather(flat, iota(matrix.builder(), shorter_side(matrix)) * (matrix.dim(-1) + 1), -1);
}

Value triangle(Value matrix, bool upper) {
  if (matrix.numel() == 0) return matrix;
  return emit(Op::Trilu, {matrix}, {{"upper", upper}});
}

Value permuted_rows(Value matrix, Value order) {
  const Dims shape = broadcast_shapes(matrix.shape(), as_column(order).shape());
  if (product(shape) == 0) return expand(matrix, shape);
  return gather_elements(expand(matrix, shape), expand(as_column(order), shape), -2);
}

LuFactors lu_factors(Value matrix) {
  Builder& b = matrix.builder();
  const Dim steps = shorter_side(matrix);
  const Value positions = iota(b, matrix.dim(-2));
  const Value rows = as_column(positions);
  const Value columns = column_numbers(matrix);
  Values state = {matrix, full(b, batch_shape(matrix, {steps}), 0, DType::I64),
                  expand(positions, batch_shape(matrix, {matrix.dim(-2)}))};
  const auto eliminate = [&](Value k, const Values& now) {
    const Value sizes = where(less(positions, k), -1, abs(gather(now[0], k, -1)));
    const Value pivot = index_of_extreme(sizes, sizes.rank() - 1, true, true);
    const Value order = exchange(positions, k, pivot);
    const Value a = permuted_rows(now[0], order);
    const Value row = row_at(a, k);
    const Value factors = column_at(a, k) / nonzero_or_one(column_at(row, k));
    const Value reduced = where(equal(columns, k), factors, a - factors * row);
    return Values{where(logical_and(greater(rows, k), greater_equal(columns, k)), reduced, a),
                  where(equal(iota(b, steps), k), pivot, now[1]),
                  gather_elements(now[2], order, -1)};
  };
  if (matrix.numel() != 0) state = iterate(steps, state, eliminate);
  return {state[0], state[1], state[2]};
}

Value order_after(Value swaps, const Dim& rows) {
  const Value positions = iota(swaps.builder(), rows);
  const Value start = expand(positions, batch_shape(as_row(swaps), {rows}));
  if (swaps.numel() == 0) return start;
  return iterate(swaps.dim(-1), {start}, [&](Value k, const Values& now) {
    return Values{gather_elements(now[0], exchange(positions, k, column_at(swaps, k)), -1)};
  })[0];
}

Value lu_solution(const LuFactors& a, Value b, bool transpose) {
  if (!transpose) {
    const Value half = triangular_solution(a.packed, permuted_rows(b, a.order), false, true);
    return triangular_solution(a.packed, half, true);
  }
  const Value flipped = transposed(a.packed);
  const Value x = triangular_solution(flipped, triangular_solution(flipped, b, false), true, true);
  if (x.numel() == 0) return x;
  return permuted_rows(x, top_k(a.order, a.order.dim(-1), -1, false).second);
}

// Gauss-Jordan elimination with partial pivoting, which takes a third of the nodes of LU and two
// substitutions. Rows stay in place, so the left half ends as the permutation that sorts them.
Value inverse(Value matrix) {
  if (matrix.numel() == 0) return matrix;
  require(matrix.rank() >= 2 && !known_different(matrix.dim(-2), matrix.dim(-1)),
          "only square matrices have an inverse");
  const Dim size = matrix.dim(-1);
  const int64_t down = matrix.rank() - 2;
  const Value rows = row_numbers(matrix);
  const Value none_used = full(matrix.builder(), batch_shape(matrix, {size, 1}), 0, DType::Bool);
  const auto eliminate = [&](Value k, const Values& now) {
    const Value column = column_at(now[0], k);
    const Value pivot = index_of_extreme(where(now[1], -1, abs(column)), down, true, true);
    const Value row =
        gather_elements(now[0], expand(pivot, batch_shape(matrix, {1, size * 2})), -2);
    const Value unit_row = row / column_at(row, k);
    const Value is_pivot = equal(rows, pivot);
    return Values{where(is_pivot, unit_row, now[0] - column * unit_row),
                  logical_or(now[1], is_pivot)};
  };
  const Value augmented = concat({matrix, identity_like(matrix, size, size)}, -1);
  const Values halves =
      split(iterate(size, {augmented, none_used}, eliminate)[0], -1, {size, size});
  return permuted_rows(halves[1], index_of_extreme(halves[0], down, true, false));
}

Value triangular_solution(Value a, Value b, bool upper, bool unit_diagonal) {
  const Value start = with_batch(b, broadcast_shapes(batch_shape(a), batch_shape(b)));
  if (start.numel() == 0) return start;
  const Dim size = a.dim(-1);
  const Value rows = row_numbers(a);
  return iterate(size, {start}, [&](Value step, const Values& now) {
    const Value k = upper ? binary(Op::Sub, size - 1, step) : step;
    const Value column = column_at(a, k);
    const Value solved = unit_diagonal ? row_at(now[0], k) : row_at(now[0], k) / row_at(column, k);
    const Value pending = upper ? less(rows, k) : greater(rows, k);
    return Values{where(pending, now[0] - column * solved, where(equal(rows, k), solved, now[0]))};
  })[0];
}

CholeskyFactor cholesky_factor(Value matrix) {
  const Value columns = column_numbers(matrix);
  Values state = {matrix, full(matrix.builder(), batch_shape(matrix, {1, 1}), 0, DType::I64)};
  const auto eliminate = [&](Value k, const Values& now) {
    const Value pivot = row_at(column_at(now[0], k), k);
    const Value column = column_at(now[0], k) / sqrt(pivot);
    const Value rest = where(greater(columns, k), now[0] - column * transposed(column), now[0]);
    const Value fails = logical_and(equal(now[1], 0), logical_not(greater(pivot, 0)));
    return Values{where(equal(columns, k), column, rest), where(fails, k + 1, now[1])};
  };
  if (matrix.numel() != 0) state = iterate(matrix.dim(-1), state, eliminate);
  return {triangle(state[0], false), reshape(state[1], batch_shape(matrix))};
}

Reflectors qr_reflectors(Value matrix) {
  Builder& b = matrix.builder();
  const Dim steps = shorter_side(matrix);
  const Value rows = row_numbers(matrix);
  const Value columns = column_numbers(matrix);
  Values state = {matrix, full(b, batch_shape(matrix, {1, steps}), 0, matrix.dtype())};
  const auto reflect = [&](Value k, const Values& now) {
    const Value column = column_at(now[0], k);
    const Value head = row_at(column, k);
    const Value tail = reduce_sum(square(where(greater(rows, k), column, 0)), {-2}, true);
    // LAPACK's signs: the diagonal opposes the head, and a column with no tail is left alone.
    const Value done = equal(tail, 0);
    const Value diagonal = where(done, head, -copy_sign(sqrt(square(head) + tail), head));
    const Value tau = where(done, 0, (diagonal - head) / diagonal);
    const Value packed = where(greater(rows, k), column / nonzero_or_one(head - diagonal),
                               where(equal(rows, k), diagonal, column));
    const Value rest = where(greater(columns, k), reflected(packed, tau, k, now[0]), now[0]);
    return Values{where(equal(columns, k), packed, rest),
                  where(equal(iota(b, steps), k), tau, now[1])};
  };
  if (matrix.numel() != 0) state = iterate(steps, state, reflect);
  return {state[0], reshape(state[1], batch_shape(matrix, {steps}))};
}

Value apply_reflectors(const Reflectors& q, Value b, bool transpose) {
  if (b.numel() == 0) return b;
  const Dim count = q.tau.dim(-1);
  return iterate(count, {b}, [&](Value step, const Values& now) {
    const Value k = transpose ? step : binary(Op::Sub, count - 1, step);
    return Values{reflected(column_at(q.packed, k), column_at(as_row(q.tau), k), k, now[0])};
  })[0];
}

SingularTriplets singular_triplets(Value matrix) {
  Builder& b = matrix.builder();
  if (known_lt(matrix.dim(-2), matrix.dim(-1))) {
    const SingularTriplets flipped = singular_triplets(transposed(matrix));
    return {flipped.right, flipped.values, flipped.left};
  }
  const Dim count = matrix.dim(-1);
  const Value basis = identity_like(matrix, count, count);
  if (matrix.numel() == 0) return {matrix, main_diagonal(basis), basis};

  // Round r pairs the columns i and r - i, so `count` rounds in a row meet every pair. It has
  // converged when that many have gone by without a turn.
  constexpr int64_t kMostSweeps = 60;
  const Value scale = nonzero_or_one(reduce_max(abs(matrix), {-2, -1}, true));
  const auto round = [&](Value number, const Values& now) {
    const Value partner = remainder(number + count - column_numbers(matrix), count);
    Values next = rotate_pairs(now[0], now[1], partner);
    next[2] = where(next[2], 0, now[2] + 1);
    return LoopStep{next, {}, less(next[2], count)};
  };
  const Values end = loop(b, b.size(count * kMostSweeps), b.integer(1, DType::Bool),
                          {matrix / scale, basis, b.integer(0)}, round);
  const Value lengths = reduce(Op::ReduceL2, end[0], {-2}, true);
  return {end[0] / nonzero_or_one(lengths), squeeze(lengths * scale, {-2}), end[1]};
}

}  // namespace opcast
