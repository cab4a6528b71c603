// Division, remainders, powers, shifts and matrix products, exact for every integer.
#include <bit>
#include <cmath>
#include <cstdint>

#include "legalise/ranges.h"
#include "legalise/rewrites.h"

namespace opcast {
namespace {

int64_t bit_count(DType dtype) { return static_cast<int64_t>(byte_size(dtype)) * 8; }
Value fmod(Value a, Value b) { return binary(Op::Mod, a, b, {{"fmod", 1}}); }

// Whether a truncated division left a remainder of the other sign than the divisor's.
Value rounded_up(Value rest, Value divisor) {
  const std::optional<double> known = constant_number(divisor);
  if (known ? *known > 0 : is_integer(divisor.dtype()) && value_range(divisor).low >= 0)
    return less(rest, 0);
  return logical_or(logical_and(less(rest, 0), greater(divisor, 0)),
                    logical_and(greater(rest, 0), less(divisor, 0)));
}

bool has_no_negatives(Value a, Value b) {
  return value_range(a).low >= 0 && value_range(b).low >= 0;
}

Values floor_div_integers(const Rejected& at) {
  const Value a = at.input(0), b = at.input(1);
  if (!is_integer(a.dtype())) return {};
  const Value quotient = a / b;
  if (has_no_negatives(a, b)) return {quotient};
  return {quotient - cast(rounded_up(a - quotient * b, b), a.dtype())};
}

// floor(a / b) is one too large when the quotient rounds up to an integer, as 1 / 0.1 does. Taking
// off the exact remainder first leaves a quotient that is all but an integer.
Values floor_div_floats(const Rejected& at) {
  const Value a = at.input(0), b = at.input(1);
  if (!is_float(a.dtype())) return {};
  const Value rest = fmod(a, b);
  const Value nearly = (a - rest) / b - cast(rounded_up(rest, b), a.dtype());
  const Value below = floor(nearly);
  const Value quotient = below + cast(greater(nearly - below, 0.5), a.dtype());
  if (constant_number(b).value_or(0) != 0) return {quotient};
  return {where(equal(b, 0), a / b, quotient)};
}

Values mod_integers(const Rejected& at) {
  const Value a = at.input(0), b = at.input(1);
  if (!is_integer(a.dtype())) return {};
  const Value rest = a - a / b * b;
  if (at.attributes().int_or("fmod", 0) != 0 || has_no_negatives(a, b)) return {rest};
  return {rest + b * cast(rounded_up(rest, b), a.dtype())};
}

Values remainder_by_fmod(const Rejected& at) {
  const Value a = at.input(0), b = at.input(1);
  if (!is_float(a.dtype()) || at.attributes().int_or("fmod", 0) != 0) return {};
  const Value rest = fmod(a, b);
  return {where(rounded_up(rest, b), rest + b, rest)};
}

// One step of long division: `rest` less as many `step`s as fit, both being positive. With the
// factors split into halves each product is exact, and so is the result while under 2^24 or so fit.
Value take_multiples(Value rest, Value step) {
  const double splitter = rest.dtype() == DType::F64 ? 0x1p27 + 1 : 0x1p12 + 1;
  const auto high_half = [&](Value x) { return x * splitter - (x * splitter - x); };
  const Value count = floor(rest / step);
  const Value count_high = high_half(count), step_high = high_half(step);
  const Value count_low = count - count_high, step_low = step - step_high;
  const Value product = count * step;
  const Value lost = count_high * step_high - product + count_high * step_low +
                     count_low * step_high + count_low * step_low;
  return rest - product - lost;
}

Values fmod_by_division(const Rejected& at) {
  const Value a = at.input(0), b = at.input(1);
  if (!is_float(a.dtype()) || at.attributes().int_or("fmod", 0) == 0) return {};
  const bool in_float64 = at.has(Op::Floor, DType::F64);
  at.b.note(NoteKind::Precision,
            cat("without Mod, a remainder is exact only while the quotient is below 2^",
                in_float64 ? 53 : 24));
  const DType dtype = in_float64 ? DType::F64 : a.dtype();
  const Value size = cast(abs(a), dtype), step = cast(abs(b), dtype);
  Value rest = take_multiples(size, step);
  rest = cast(where(less(rest, 0), rest + step, rest), a.dtype());
  return {where(less(size, step), a, where(less(a, 0), -rest, rest))};
}

Value power_by_squaring(Value base, uint64_t exponent) {
  Value result;
  for (; exponent != 0; exponent /= 2) {
    if (exponent % 2 != 0) result = result ? result * base : base;
    if (exponent > 1) base = base * base;
  }
  return result ? result : full_like(base, 1);
}

// Multiplies by base^(2^k) for each bit k of the exponent. A bit picks by arithmetic, not by Where.
Value power_by_bits(Value base, Value exponent, int bits) {
  Value result;
  for (int bit = 0; bit < bits; ++bit) {
    const Value half = exponent / 2;
    const Value factor = (base - 1) * (exponent - half * 2) + 1;
    result = result ? result * factor : factor;
    exponent = half;
    base = base * base;
  }
  return result;
}

// base^count for a count in [0, last], and `otherwise` for any other.
Value power_from_table(int64_t base, Value count, int64_t last, int64_t otherwise) {
  Builder& b = count.builder();
  Ints table;
  for (uint64_t power = 1; std::ssize(table) <= last; power *= static_cast<uint64_t>(base))
    table.push_back(static_cast<int64_t>(power));
  table.push_back(otherwise);
  Value position = count;
  if (!contains({0, last}, value_range(count))) {
    const Value outside = logical_or(less(count, 0), greater(count, last));
    position = count + cast(outside, count.dtype()) * (b.integer(last + 1, count.dtype()) - count);
  }
  const Value powers = b.constant(Tensor::from_ints(count.dtype(), {last + 2}, table));
  return emit(Op::Gather, {powers, cast(position, DType::I64)}, {{"axis", 0}, {kGuarded, 1}});
}

Values pow_integers(const Rejected& at) {
  const Value base = at.input(0), exponent = at.input(1);
  const DType dtype = base.dtype();
  if (!is_integer(dtype)) return {};
  const Interval range = value_range(exponent);
  if (range.low == range.high && range.low >= 0) {
    return {expand(power_by_squaring(base, static_cast<uint64_t>(range.low)), at.type().shape)};
  }
  // Each factor of an even base shifts a bit out, so only a few of its powers are not 0.
  if (const Tensor* known = base.constant(); known != nullptr && known->numel() == 1) {
    const int64_t number = known->ints().front();
    if (number % 2 == 0) {
      return {expand(power_from_table(number, exponent, bit_count(dtype) - 1, 0), at.type().shape)};
    }
  }
  const int bits = std::max(
      1, static_cast<int>(std::bit_width(static_cast<uint64_t>(std::max<int64_t>(range.high, 0)))));
  if (range.low >= 0) return {power_by_bits(base, exponent, bits)};
  // Under a negative exponent only 1 and -1 give anything but 0, and only its parity matters.
  const Value negative = cast(less(exponent, 0), dtype);
  const Value parity = exponent / 2 * 2 - exponent;
  const Value is_unit = cast(equal(base, 1), dtype) + cast(equal(base, -1), dtype);
  const Value result = power_by_bits(base, exponent + negative * (parity - exponent), bits);
  return {result * (negative * (is_unit - 1) + 1)};
}

Values pow_by_products(const Rejected& at) {
  const std::optional<double> exponent = constant_number(at.input(1));
  const Value base = at.input(0);
  if (!is_float(base.dtype()) || !exponent || std::abs(*exponent) > 64) return {};
  const double size = std::abs(*exponent);
  if (size != 0.5 && size != std::floor(size)) return {};
  const Value power =
      size == 0.5 ? sqrt(base) : power_by_squaring(base, static_cast<uint64_t>(size));
  return {expand(*exponent < 0 ? 1.0 / power : power, at.type().shape)};
}

Values shift_left_by_product(const Rejected& at) {
  const Value x = at.input(0);
  return {x * power_from_table(2, at.input(1), bit_count(x.dtype()) - 1, 0)};
}

// The largest shifts have no positive divisor, so they take two steps.
Values shift_right_by_division(const Rejected& at) {
  const Value x = at.input(0), count = at.input(1);
  const int64_t last = bit_count(x.dtype()) - 2;
  const int64_t largest = int64_t{1} << last;
  const Value shifted = floor_divide(x, power_from_table(2, count, last, largest));
  if (contains({0, last}, value_range(count))) return {shifted};
  const Value beyond = cast(logical_or(less(count, 0), greater(count, last)), x.dtype());
  if (!is_unsigned(x.dtype())) return {floor_divide(shifted, beyond + 1)};
  return {shifted / (beyond * 3 + 1 - cast(equal(count, last + 1), x.dtype()) * 2)};
}

Values bit_shift_by_shift(const Rejected& at) {
  const bool left = at.attributes().string_or("direction", "") == "LEFT";
  return {binary(left ? Op::ShiftLeft : Op::ShiftRight, at.input(0), at.input(1))};
}

Values neg_by_product(const Rejected& at) {
  const Value x = at.input(0);
  return {is_float(x.dtype()) ? x * -1 : 0.0 - x};
}

Values sub_by_sum(const Rejected& at) { return {at.input(0) + -at.input(1)}; }

Values reciprocal_by_division(const Rejected& at) { return {1.0 / at.input(0)}; }

Values div_by_reciprocal(const Rejected& at) {
  if (!is_float(at.type().dtype)) return {};
  return {at.input(0) * unary(Op::Reciprocal, at.input(1))};
}

Values one_over_integer(const Rejected& at) {
  const Value x = at.input(1);
  if (!is_integer(x.dtype()) || constant_number(at.input(0)) != 1.0) return {};
  Value quotient = cast(equal(x, 1), x.dtype());
  if (!is_unsigned(x.dtype())) quotient = quotient - cast(equal(x, -1), x.dtype());
  return {expand(quotient, at.type().shape)};
}

Values ceil_by_floor(const Rejected& at) {
  const Value x = at.input(0);
  if (!is_float(x.dtype())) return {x};
  return {-unary(at.node.op == Op::Ceil ? Op::Floor : Op::Ceil, -x)};
}

Values gemm_by_matmul(const Rejected& at) {
  const auto operand = [&](size_t index, const char* flag) {
    return at.attributes().int_or(flag, 0) != 0 ? swap_axes(at.input(index), 0, 1)
                                                : at.input(index);
  };
  const auto scaled = [&](Value x, const char* factor) {
    const double by = at.attributes().float_or(factor, 1);
    return by == 1 ? x : x * by;
  };
  const Value product = scaled(matmul(operand(0, "transA"), operand(1, "transB")), "alpha");
  const bool adds = at.input(2) && at.attributes().float_or("beta", 1) != 0;
  return {adds ? product + scaled(at.input(2), "beta") : product};
}

Values matmul_by_sum(const Rejected& at) {
  Value a = at.input(0), b = at.input(1);
  if (b.rank() == 1) return {reduce_sum(a * b, {-1})};
  if (a.rank() == 1) return {reduce_sum(unsqueeze(a, {1}) * b, {-2})};
  return {reduce_sum(unsqueeze(a, {a.rank()}) * unsqueeze(b, {b.rank() - 2}), {-2})};
}

}  // namespace

void add_arithmetic_rewrites(LegalRewrites& rewrites) {
  rewrites.add(Op::FloorDiv, Tier::Decompose, floor_div_integers);
  rewrites.add(Op::FloorDiv, Tier::Decompose, floor_div_floats);
  rewrites.add(Op::Mod, Tier::Decompose, mod_integers);
  rewrites.add(Op::Mod, Tier::Decompose, remainder_by_fmod);
  rewrites.add(Op::Mod, Tier::Approximate, fmod_by_division);
  rewrites.add(Op::Pow, Tier::Decompose, pow_integers);
  rewrites.add(Op::Pow, Tier::Decompose, pow_by_products);
  rewrites.add(Op::ShiftLeft, Tier::Decompose, shift_left_by_product);
  rewrites.add(Op::ShiftRight, Tier::Decompose, shift_right_by_division);
  rewrites.add(Op::BitShift, Tier::Decompose, bit_shift_by_shift);
  rewrites.add(Op::Neg, Tier::Decompose, neg_by_product);
  rewrites.add(Op::Sub, Tier::Decompose, sub_by_sum);
  rewrites.add(Op::Reciprocal, Tier::Decompose, reciprocal_by_division);
  rewrites.add(Op::Div, Tier::Respell, one_over_integer);
  rewrites.add(Op::Div, Tier::Decompose, div_by_reciprocal);
  rewrites.add({Op::Ceil, Op::Floor}, Tier::Decompose, ceil_by_floor);
  rewrites.add(Op::Gemm, Tier::Decompose, gemm_by_matmul);
  rewrites.add(Op::MatMul, Tier::Detour, matmul_by_sum);
}

}  // namespace opcast
