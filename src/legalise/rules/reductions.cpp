// Reductions in terms of each other, and exact forms for integers.
#include <algorithm>
#include <cstdint>
#include <limits>

#include "legalise/ranges.h"
#include "legalise/rewrites.h"

namespace opcast {
namespace {

Ints reduced_axes(const Rejected& at) {
  require(at.input(1) && at.input(1).constant() != nullptr,
          "the axes of a reduction are not constant");
  return at.input(1).constant()->ints();
}

bool keeps_dims(const Rejected& at) { return at.attributes().int_or("keepdims", 1) != 0; }

Value same_axes(const Rejected& at, Op op, Value x) {
  return reduce(op, x, reduced_axes(at), keeps_dims(at));
}

// Reduces one axis at a time with `step`, which keeps the axis, as size 1.
Values axis_by_axis(const Rejected& at, const std::function<Value(Value, int64_t)>& step) {
  Value x = at.input(0);
  for (const int64_t axis : reduced_axes(at)) x = step(x, axis);
  return {keeps_dims(at) ? x : squeeze(x, reduced_axes(at))};
}

Values by_definition(const Rejected& at) {
  const Value x = at.input(0);
  switch (at.node.op) {
    case Op::ReduceMean:
      return {same_axes(at, Op::ReduceSum, x) / reduced_size(at.node)};
    case Op::ReduceL1:
      return {same_axes(at, Op::ReduceSum, abs(x))};
    case Op::ReduceL2:
      return {sqrt(same_axes(at, Op::ReduceSum, x * x))};
    default:
      return {same_axes(at, Op::ReduceSum, x * x)};
  }
}

Values log_sum_exp_by_shift(const Rejected& at) {
  const Value x = at.input(0);
  const Ints axes = reduced_axes(at);
  const Value peak = reduce_max(x, axes, true);
  const Value shift = where(less_equal(abs(peak), highest_float(x.dtype())), peak, 0);
  const Value result = log(reduce_sum(exp(x - shift), axes, true)) + shift;
  return {keeps_dims(at) ? result : squeeze(result, axes)};
}

Values sum_by_matmul(const Rejected& at) {
  return axis_by_axis(at, [&](Value x, int64_t axis) {
    const Value ones = full(at.b, {x.dim(axis), 1}, 1, x.dtype());
    return move_axis(matmul(move_axis(x, axis, -1), ones), -1, axis);
  });
}

// Digits of 22 bits sum exactly in float64, however many there are.
Values sum_by_digits(const Rejected& at) {
  constexpr int64_t kBase = int64_t{1} << 22;
  const DType dtype = at.input(0).dtype();
  if (!is_integer(dtype) || !at.has(Op::ReduceSum, DType::F64)) return {};
  const auto sum = [&](Value digits) {
    return cast(same_axes(at, Op::ReduceSum, cast(digits, DType::F64)), DType::I64);
  };
  const Value x = cast(at.input(0), DType::I64);
  const Value upper = x / kBase, top = upper / kBase;
  return {
      cast((sum(top) * kBase + sum(upper - top * kBase)) * kBase + sum(x - upper * kBase), dtype)};
}

Op pairwise_op(Op reduction) {
  return reduction == Op::ReduceSum    ? Op::Add
         : reduction == Op::ReduceProd ? Op::Mul
         : reduction == Op::ReduceMax  ? Op::Max
                                       : Op::Min;
}

// Combines the two halves of the axis until one element is left.
Values by_halving(const Rejected& at) {
  const Op op = pairwise_op(at.node.op);
  return axis_by_axis(at, [&](Value x, int64_t axis) {
    for (int64_t size = x.dim(axis).value(); size > 1; size = (size + 1) / 2) {
      const Value pairs =
          binary(op, narrow(x, axis, 0, size / 2), narrow(x, axis, size / 2, size / 2));
      x = size % 2 == 0 ? pairs : concat({pairs, narrow(x, axis, size - 1, 1)}, axis);
    }
    return x;
  });
}

Values product_by_loop(const Rejected& at) {
  return axis_by_axis(at, [&](Value x, int64_t axis) {
    Dims shape = x.shape();
    shape[static_cast<size_t>(axis)] = 1;
    const auto step = [&](Value iteration, const Values& carried) {
      const Value index = unsqueeze(iteration, {0});
      return LoopStep{{carried[0] * emit(Op::Gather, {x, index}, {{"axis", axis}, {kGuarded, 1}})}};
    };
    return loop(at.b, at.b.size(x.dim(axis)), Value(), {full(at.b, shape, 1, x.dtype())}, step)
        .front();
  });
}

// Reverses the order of values; for integers without the overflow that negation has.
Value reversed(Value x) {
  if (x.dtype() == DType::Bool) return logical_not(x);
  return is_float(x.dtype()) ? -x : x.builder().integer(-1, x.dtype()) - x;
}

Values extreme_by_opposite(const Rejected& at) {
  const Op op = at.node.op;
  const Op opposite = op == Op::ReduceMax   ? Op::ReduceMin
                      : op == Op::ReduceMin ? Op::ReduceMax
                      : op == Op::ArgMax    ? Op::ArgMin
                                            : Op::ArgMax;
  if (at.cause != Cause::Missing) return {};
  Values inputs = at.node.inputs;
  inputs[0] = reversed(inputs[0]);
  const Value result = emit(opposite, inputs, at.attributes());
  return {op == Op::ArgMax || op == Op::ArgMin ? result : reversed(result)};
}

// The first position of the extreme is the one with the most elements after it.
Values position_by_match(const Rejected& at) {
  const Value x = at.input(0);
  const int64_t axis = wrap_axis(at.attributes().int_or("axis", 0), x.rank());
  Value matches =
      equal(x, reduce(at.node.op == Op::ArgMax ? Op::ReduceMax : Op::ReduceMin, x, {axis}, true));
  if (is_float(x.dtype())) matches = logical_or(matches, is_nan(x));
  const Value places = iota_along(at.b, x.dim(axis), axis, x.rank());
  const Value size = at.b.size(x.dim(axis));
  const Value hits = cast(matches, DType::I64);
  if (at.attributes().int_or("select_last_index", 0) != 0)
    return {reduce_max(hits * places, {axis}, keeps_dims(at))};
  return {size - reduce_max(hits * (size - places), {axis}, keeps_dims(at))};
}

Values smallest_by_largest(const Rejected& at) {
  if (at.attributes().int_or("largest", 1) != 0 || at.cause != Cause::Form) return {};
  Attributes attributes = at.attributes();
  attributes.erase("largest");
  const Values top = at.again({reversed(at.input(0)), at.input(1)}, attributes);
  return {reversed(top[0]), top[1]};
}

}  // namespace

void add_reductions_rewrites(LegalRewrites& rewrites) {
  rewrites.add({Op::ReduceMean, Op::ReduceL1, Op::ReduceL2, Op::ReduceSumSquare}, Tier::Decompose,
               by_definition);
  rewrites.add(Op::ReduceLogSumExp, Tier::Decompose, log_sum_exp_by_shift);
  rewrites.add({Op::ReduceMax, Op::ReduceMin, Op::ArgMax, Op::ArgMin}, Tier::Decompose,
               extreme_by_opposite);
  rewrites.add({Op::ArgMax, Op::ArgMin}, Tier::Decompose, position_by_match);
  rewrites.add(Op::ReduceSum, Tier::Decompose, [](const Rejected& at) {
    return at.has(Op::MatMul, at.type().dtype) ? sum_by_matmul(at) : Values();
  });
  rewrites.add(Op::ReduceSum, Tier::Decompose, sum_by_digits);
  rewrites.add({Op::ReduceSum, Op::ReduceProd, Op::ReduceMax, Op::ReduceMin}, Tier::Detour,
               by_halving);
  rewrites.add(Op::ReduceProd, Tier::Detour, product_by_loop);
  rewrites.add(Op::TopK, Tier::Respell, smallest_by_largest);
}

}  // namespace opcast
