// Comparisons, logic, and the ops that choose between values.
#include <cmath>
#include <cstdint>
#include <limits>

#include "legalise/rewrites.h"

namespace opcast {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

bool may_be_nan(Value x) {
  const std::optional<double> number = constant_number(x);
  return is_float(x.dtype()) && (!number || std::isnan(*number));
}

// Less and Greater are the only comparisons of floats that every opset has. A number is either
// above -1 or below 1.
Value is_number(Value x) { return logical_or(greater(x, -1), less(x, 1)); }

Value unless_nan(Value truth, Value a, Value b) {
  for (const Value x : {a, b}) {
    if (may_be_nan(x)) truth = logical_and(truth, is_number(x));
  }
  return truth;
}

Values mirror(const Rejected& at) {
  const Op op = at.node.op;
  const Op mirrored = op == Op::Less          ? Op::Greater
                      : op == Op::Greater     ? Op::Less
                      : op == Op::LessOrEqual ? Op::GreaterOrEqual
                                              : Op::LessOrEqual;
  if (!at.has(mirrored, at.input(0).dtype())) return {};
  return {binary(mirrored, at.input(1), at.input(0))};
}

Values or_equal(const Rejected& at) {
  const bool is_less = at.node.op == Op::LessOrEqual;
  const Value low = at.input(is_less ? 0 : 1), high = at.input(is_less ? 1 : 0);
  if (is_float(low.dtype()) && at.has(Op::Equal, low.dtype()))
    return {logical_or(less(low, high), equal(low, high))};
  return {unless_nan(logical_not(less(high, low)), low, high)};
}

Values equal_by_order(const Rejected& at) {
  const Value a = at.input(0), b = at.input(1);
  if (a.dtype() == DType::Bool) return {logical_not(binary(Op::Xor, a, b))};
  return {unless_nan(logical_not(logical_or(less(a, b), less(b, a))), a, b)};
}

// Each half of an int64 is exact in float64, and so is the sign of the difference built from them.
Values compare_by_halves(const Rejected& at) {
  if (at.input(0).dtype() != DType::I64 || !at.has(at.node.op, DType::F64)) return {};
  constexpr int64_t kHalf = int64_t{1} << 32;
  const Value a = at.input(0), b = at.input(1);
  const Value high_a = a / kHalf, high_b = b / kHalf;
  const Value low = (a - high_a * kHalf) - (b - high_b * kHalf);
  const Value difference =
      cast(high_a - high_b, DType::F64) * static_cast<double>(kHalf) + cast(low, DType::F64);
  return {binary(at.node.op, difference, 0)};
}

// The sign survives any rounding.
Values compare_with_zero(const Rejected& at) {
  const Value a = at.input(0), b = at.input(1);
  if (!is_integer(a.dtype()) || at.cause != Cause::Dtype) return {};
  if (constant_number(a) != 0.0 && constant_number(b) != 0.0) return {};
  return {binary(at.node.op, cast(a, DType::F32), cast(b, DType::F32))};
}

Values is_nan_by_order(const Rejected& at) {
  const Value x = at.input(0);
  return {is_float(x.dtype()) ? logical_not(is_number(x)) : full(at.b, x.shape(), 0, DType::Bool)};
}

Values is_inf_by_order(const Rejected& at) {
  const Value x = at.input(0);
  const bool above = at.attributes().int_or("detect_positive", 1) != 0;
  const bool below = at.attributes().int_or("detect_negative", 1) != 0;
  if (!is_float(x.dtype()) || (!above && !below)) return {full(at.b, x.shape(), 0, DType::Bool)};
  return {greater(above && below ? abs(x) : above ? x : -x, highest_float(x.dtype()))};
}

Values logic_by_others(const Rejected& at) {
  const Value a = at.input(0), b = at.input(1);
  switch (at.node.op) {
    case Op::And:
      return {logical_not(logical_or(logical_not(a), logical_not(b)))};
    case Op::Or:
      return {logical_not(logical_and(logical_not(a), logical_not(b)))};
    default:
      return {logical_and(logical_or(a, b), logical_not(logical_and(a, b)))};
  }
}

Values logic_by_arithmetic(const Rejected& at) {
  const Value a = cast(at.input(0), DType::F32);
  if (at.node.op == Op::Not) return {cast(1.0 - a, DType::Bool)};
  const Value b = cast(at.input(1), DType::F32);
  return {cast(at.node.op == Op::And ? a * b : at.node.op == Op::Or ? a + b : a - b, DType::Bool)};
}

Values broadcast_first(const Rejected& at) {
  if (at.cause != Cause::Form || !is_float(at.type().dtype)) return {};
  const Value a = at.input(0), b = at.input(1);
  if (!may_be_nan(b) && b.rank() == 0) {
    return {at.node.op == Op::Max ? emit(Op::Clip, {a, b}) : emit(Op::Clip, {a, Value(), b})};
  }
  return at.again({expand(a, at.type().shape), expand(b, at.type().shape)}, {});
}

Values extreme_by_choice(const Rejected& at) {
  const Value a = at.input(0), b = at.input(1);
  Value takes_b = at.node.op == Op::Max ? less(a, b) : less(b, a);
  if (may_be_nan(b)) takes_b = logical_or(takes_b, is_nan(b));
  // Wrapping arithmetic picks an integer exactly, and needs no Where.
  if (is_integer(a.dtype()) && !at.has(Op::Where, a.dtype()))
    return {a + (b - a) * cast(takes_b, a.dtype())};
  return {where(takes_b, b, a)};
}

Values clip_by_extremes(const Rejected& at) {
  Value x = at.input(0);
  if (at.input(1)) x = binary(Op::Max, x, at.input(1));
  if (at.input(2)) x = binary(Op::Min, x, at.input(2));
  return {x};
}

Values relu_by_max(const Rejected& at) {
  const Value x = at.input(0);
  return {is_unsigned(x.dtype()) ? x : binary(Op::Max, x, 0)};
}

Values relu_by_clip(const Rejected& at) {
  const Value x = at.input(0);
  return {
      clamp(x, 0, is_float(x.dtype()) ? Operand(kInfinity) : Operand(highest_integer(x.dtype())))};
}

Values sign_by_order(const Rejected& at) {
  const Value x = at.input(0);
  const Value sign = cast(greater(x, 0), x.dtype()) - cast(less(x, 0), x.dtype());
  return {is_float(x.dtype()) ? where(is_nan(x), x, sign) : sign};
}

Values abs_by_choice(const Rejected& at) {
  const Value x = at.input(0);
  if (is_unsigned(x.dtype()) || x.dtype() == DType::Bool) return {x};
  // Adding 0 turns -0 into 0.
  return {is_float(x.dtype()) ? binary(Op::Max, x, -x) + 0 : x * unary(Op::Sign, x)};
}

}  // namespace

void add_comparisons_rewrites(LegalRewrites& rewrites) {
  rewrites.add({Op::Less, Op::Greater, Op::LessOrEqual, Op::GreaterOrEqual}, Tier::Respell, mirror);
  rewrites.add({Op::LessOrEqual, Op::GreaterOrEqual}, Tier::Decompose, or_equal);
  rewrites.add(Op::Equal, Tier::Decompose, equal_by_order);
  rewrites.add({Op::Less, Op::Greater}, Tier::Decompose, compare_with_zero);
  rewrites.add({Op::Less, Op::Greater}, Tier::Detour, compare_by_halves);
  rewrites.add(Op::IsNaN, Tier::Decompose, is_nan_by_order);
  rewrites.add(Op::IsInf, Tier::Decompose, is_inf_by_order);
  rewrites.add({Op::And, Op::Or, Op::Xor}, Tier::Decompose, logic_by_others);
  rewrites.add({Op::And, Op::Or, Op::Xor, Op::Not}, Tier::Detour, logic_by_arithmetic);
  rewrites.add({Op::Min, Op::Max}, Tier::Respell, broadcast_first);
  rewrites.add({Op::Min, Op::Max}, Tier::Decompose, extreme_by_choice);
  rewrites.add(Op::Clip, Tier::Decompose, clip_by_extremes);
  rewrites.add(Op::Relu, Tier::Decompose, relu_by_max);
  rewrites.add(Op::Relu, Tier::Detour, relu_by_clip);
  rewrites.add(Op::Sign, Tier::Decompose, sign_by_order);
  rewrites.add(Op::Abs, Tier::Decompose, abs_by_choice);
}

}  // namespace opcast
