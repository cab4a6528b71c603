// Keeps a kernel, and steers it clear of the values on which it goes wrong.
#include <algorithm>
#include <limits>

#include "formulas/marks.h"
#include "legalise/known_elements.h"
#include "legalise/legality.h"
#include "legalise/ranges.h"

namespace opcast {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

Attributes guarded(const Rejected& at) {
  Attributes attributes = at.attributes();
  attributes.set(kGuarded, 1);
  return attributes;
}

// The op of `at` on another first operand, which is known to hold no NaN.
Values run_on(const Rejected& at, Value x) {
  Values inputs = at.node.inputs;
  inputs[0] = x;
  return at.again(inputs, guarded(at));
}

Operand value_of_nothing(Op op, DType dtype) {
  switch (op) {
    case Op::ReduceProd:
      return 1;
    case Op::ReduceMean:
      return is_float(dtype) ? Operand(kNaN) : Operand(0);
    case Op::ReduceMax:
    case Op::ReduceLogSumExp:
      return is_float(dtype) ? Operand(-kInfinity) : Operand(lowest_integer(dtype));
    case Op::ReduceMin:
      return is_float(dtype) ? Operand(kInfinity) : Operand(highest_integer(dtype));
    default:
      return 0;
  }
}

Values known_when_empty(const Rejected& at) {
  if (at.cause != Cause::Empty) return {};
  const bool is_surely_empty = at.input(0) && at.input(0).numel() == Dim(0);
  Values results;
  for (const Value output : at.node.outputs) {
    const Type& type = output.type();
    if (is_static(type.shape) && output.numel() == Dim(0)) {
      results.push_back(
          at.b.constant(Tensor::from_bytes(type.dtype, static_values(type.shape), {})));
    } else if (is_surely_empty) {
      results.push_back(
          full(at.b, type.shape, value_of_nothing(at.node.op, type.dtype), type.dtype));
    } else {
      return {};
    }
  }
  return results;
}

Values count_indices_from_front(const Rejected& at) {
  if (at.cause != Cause::Negative) return {};
  const Value data = at.input(0), indices = at.input(1);
  Value sizes;
  if (at.node.op == Op::GatherND || at.node.op == Op::ScatterND) {
    const auto first = data.shape().begin() + at.attributes().int_or("batch_dims", 0);
    sizes = at.b.sizes(Dims(first, first + indices.dim(-1).value()));
  } else {
    sizes = at.b.size(data.dim(at.attributes().int_or("axis", 0)));
  }
  Values inputs = at.node.inputs;
  inputs[1] = indices + cast(less(indices, 0), indices.dtype()) * cast(sizes, indices.dtype());
  return at.again(inputs, guarded(at));
}

// The op of `at` on `x`, as the target's kernel computes it.
Value unguarded(const Rejected& at, Value x) {
  Values inputs = at.node.inputs;
  inputs[0] = x;
  Attributes attributes = at.attributes();
  attributes.erase(kKeepsNaN);
  return at.again(inputs, attributes)[0];
}

// The sum of magnitudes bounds every element, and is NaN only if one of them is.
Values keep_nan_by_bound(const Rejected& at) {
  if (at.cause != Cause::NonFinite || at.b.strict()) return {};
  const Value extreme = unguarded(at, at.input(0));
  const Value bound =
      emit(Op::ReduceL1, at.node.inputs, {{"keepdims", at.attributes().int_or("keepdims", 1)}});
  const Op limit = at.node.op == Op::ReduceMax ? Op::Min : Op::Max;
  if (at.legality.has_defect(limit, bound.dtype(), Target::Defect::NonFinite))
    return {where(is_nan(bound), bound, extreme)};
  return {binary(limit, extreme, limit == Op::Min ? bound : -bound)};
}

// NaN takes the place of infinity, which then ties with the last finite number.
Values find_nan_as_infinity(const Rejected& at) {
  if (at.cause != Cause::NonFinite || at.b.strict()) return {};
  const Value x = at.input(0);
  const double last = highest_float(x.dtype());
  return {unguarded(at, at.node.op == Op::ArgMax
                            ? where(is_nan(x), kInfinity, minimum(x, last))
                            : where(is_nan(x), -kInfinity, maximum(x, -last)))};
}

// The same window, run over a mask, says where a NaN was.
Values keep_nan(const Rejected& at) {
  if (at.cause != Cause::NonFinite) return {};
  const Value x = at.input(0);
  const bool is_min = at.node.op == Op::ReduceMin;
  const Value nan = is_nan(x);
  const Values marks = run_on(at, cast(nan, x.dtype()) * (is_min ? -1 : 1));
  const Value saw_nan = is_min ? less(marks[0], 0) : greater(marks[0], 0);
  Values results = run_on(at, where(nan, 0, x));
  if (!has_trait(at.node.op, kReduction)) {
    // Pooling starts from the lowest finite number, not from -infinity.
    const Value above = run_on(at, cast(greater(x, -kInfinity), x.dtype()))[0];
    results[0] = where(greater(above, 0), results[0], -kInfinity);
    require(results.size() == 1, "the positions of NaN and infinite maxima cannot be guarded");
  }
  results[0] = where(saw_nan, kNaN, results[0]);
  return results;
}

// PyTorch takes the first NaN for both the largest and the smallest.
Values find_nan_first(const Rejected& at) {
  if (at.cause != Cause::NonFinite) return {};
  const Value x = at.input(0);
  const Value nan = cast(is_nan(x), x.dtype());
  const Value first_nan = emit(Op::ArgMax, {nan}, guarded(at));
  const Value saw_nan = reduce_any(is_nan(x), {at.attributes().int_or("axis", 0)},
                                   at.attributes().int_or("keepdims", 1) != 0);
  return {where(saw_nan, first_nan, run_on(at, where(is_nan(x), 0, x))[0])};
}

// Which queries may see some key; null if all surely may.
Value queries_with_keys(Value mask) {
  const bool is_bool = mask.dtype() == DType::Bool;
  if (!is_bool && !may_hold_minus_infinity(mask)) return {};
  const Value visible = is_bool ? mask : logical_not(equal(mask, -kInfinity));
  const Value any = visible.rank() == 0 ? visible : reduce_any(visible, {-1}, true);
  return may_hold(any, 0) ? any : Value();
}

// onnxruntime takes the lowest finite number for -infinity, where PyTorch averages a row of them.
Value above_lowest(Value mask) {
  if (mask.dtype() == DType::Bool) return mask;
  const double lowest = -highest_float(mask.dtype());
  if (!may_hold(mask, lowest)) return mask;
  return where(equal(mask, lowest), lowest * (1 - float_epsilon(mask.dtype()) / 2), mask);
}

// Kernels differ on how a mask broadcasts, and on a query that may see no key.
Values guard_attention_mask(const Rejected& at) {
  if (at.cause != Cause::NonFinite || !at.has(Op::Attention, at.type().dtype)) return {};
  if (at.attributes().int_or("is_causal", 0) != 0) return {};
  const Value mask = at.input(3);
  Dims shape = broadcast_shapes(mask.shape(), {1, 1, 1, 1});
  shape[2] = at.input(0).dim(2);
  shape[3] = at.input(1).dim(2);
  const Value whole = expand(above_lowest(mask), shape);
  const Value result = at.again({at.input(0), at.input(1), at.input(2), whole}, guarded(at))[0];
  const Value has_keys = queries_with_keys(mask);
  return {has_keys ? where(has_keys, result, 0) : result};
}

}  // namespace

void add_guards_rewrites(LegalRewrites& rewrites) {
  rewrites.add_for_every_op(Tier::Respell, known_when_empty);
  rewrites.add({Op::Gather, Op::GatherElements, Op::GatherND, Op::Scatter, Op::ScatterElements,
                Op::ScatterND},
               Tier::Respell, count_indices_from_front);
  rewrites.add({Op::ReduceMax, Op::ReduceMin}, Tier::Respell, keep_nan_by_bound);
  rewrites.add({Op::ArgMax, Op::ArgMin}, Tier::Respell, find_nan_as_infinity);
  rewrites.add({Op::ReduceMax, Op::ReduceMin, Op::MaxPool, Op::GlobalMaxPool}, Tier::Respell,
               keep_nan);
  rewrites.add({Op::ArgMax, Op::ArgMin}, Tier::Respell, find_nan_first);
  rewrites.add(Op::Attention, Tier::Respell, guard_attention_mask);
}

}  // namespace opcast
