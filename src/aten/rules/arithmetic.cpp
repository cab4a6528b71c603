// Sums, products, quotients and powers of two operands.
#include <cmath>

#include "aten/parts/iterating.h"
#include "aten/parts/numerics.h"

namespace opcast {
namespace {

// PyTorch keeps a Python scalar in float32 beside a float16 tensor. A scalar that float16 may not
// hold must stay in float32 here too, or it would become 0 or infinite.
bool is_beyond_half(const Arg& operand) {
  if (!operand.is_scalar()) return false;
  if (!operand.is_constant_number()) return true;
  const double size = std::abs(operand.number());
  return size != 0 && std::isfinite(size) && (size > 65504 || size < 6.2e-5);
}

DType working_type(DType result, const Call& c) {
  const bool widen = result == DType::F16 && (is_beyond_half(c.at(0)) || is_beyond_half(c.at(1)));
  return widen ? DType::F32 : result;
}

Value operand(const Call& c, size_t position, DType result, DType working) {
  const Arg& arg = c.at(position);
  return cast(to_tensor(c.builder(), arg, arg.is_tensor() ? result : working), working);
}

// self op alpha * other, or with the two swapped.
Rule linear_combination(Op op, bool swapped) {
  return [op, swapped](const Call& c) -> Arg {
    const DType result = result_type({c.at(0), c.at(1)});
    const bool plain = !c.has("alpha") || is_number(c["alpha"], 1);
    const DType working = plain ? working_type(result, c) : compute_type(result);
    const Value first = operand(c, swapped ? 1 : 0, result, working);
    const Value second = scaled(operand(c, swapped ? 0 : 1, result, working), c["alpha"]);
    if (result != DType::Bool) return cast(binary(op, first, second), result);
    require(op == Op::Add, "PyTorch does not subtract bool tensors");
    return logical_or(first, second);
  };
}

Value apply_in(Op op, const Call& c, DType result, DType working) {
  const Value a = operand(c, 0, result, working);
  const Value b = operand(c, 1, result, working);
  return cast(binary(op, a, b), result);
}

Arg multiply(const Call& c) {
  const DType result = result_type({c.at(0), c.at(1)});
  return apply_in(result == DType::Bool ? Op::And : Op::Mul, c, result, working_type(result, c));
}

Arg floor_quotient(const Call& c) {
  const DType result = result_type({c.at(0), c.at(1)});
  return apply_in(Op::FloorDiv, c, result, c.at(1).is_scalar() ? compute_type(result) : result);
}

Arg divide(const Call& c) {
  const DType common = result_type({c.at(0), c.at(1)});
  if (!c.has("rounding_mode")) {
    const DType result = floating_type(common);
    return apply_in(Op::Div, c, result, working_type(result, c));
  }
  const std::string& mode = c["rounding_mode"].string();
  if (mode == "floor") return floor_quotient(c);
  require(mode == "trunc", "rounding_mode is neither 'floor' nor 'trunc'");
  if (!is_float(common)) return apply_in(Op::Div, c, common, common);
  const DType working = working_type(common, c);
  return cast(truncate(operand(c, 0, common, working) / operand(c, 1, common, working)), common);
}

Rule modulus(bool sign_of_dividend) {
  return [sign_of_dividend](const Call& c) -> Arg {
    const Values x = promoted(c.builder(), {c.at(0), c.at(1)});
    return binary(Op::Mod, x[0], x[1], {{"fmod", sign_of_dividend}});
  };
}

Value power_by_squaring(Value base, int64_t exponent) {
  if (exponent == 0) return full_like(base, 1);
  if (exponent == 1 || base.dtype() == DType::Bool) return base;
  const Value even = square(power_by_squaring(base, exponent / 2));
  return exponent % 2 == 0 ? even : even * base;
}

// A negative power of an integer truncates to 0, unless the base is 1 or -1.
Value integer_power(Value base, Value exponent) {
  if (base.dtype() == DType::Bool) return logical_or(base, logical_not(exponent));
  if (is_unsigned(base.dtype())) return pow(base, exponent);
  const Value negative = less(exponent, 0);
  const Value power = pow(base, where(negative, remainder(exponent, 2), exponent));
  return where(logical_and(negative, not_equal(abs(base), 1)), 0, power);
}

Value power_in(const Call& c, DType result) {
  const Arg& exponent = c.at(1);
  const Value base = to_tensor(c.builder(), c.at(0), result);
  if (exponent.is_constant_number()) {
    if (!is_float(result)) {
      require(exponent.number() >= 0, "PyTorch does not raise integers to negative powers");
      return power_by_squaring(
          base, exponent.is(Arg::Kind::Bool) ? int64_t{exponent.boolean()} : exponent.integer());
    }
    if (exponent.number() == 0) return full_like(base, 1);
    if (exponent.number() == 1) return base;
    if (exponent.number() == 0.5) return sqrt(base);
    if (exponent.number() == -0.5) return unary(Op::Reciprocal, sqrt(base));
    if (exponent.number() == -1) return unary(Op::Reciprocal, base);
  }
  const Value power = to_tensor(c.builder(), exponent, result);
  return is_float(result) ? pow(base, power) : integer_power(base, power);
}

// self + value * (tensor1 op tensor2)
Rule add_scaled(Op op) {
  return [op](const Call& c) -> Arg {
    const Values x = promoted(c.builder(), {c.at(0), c.at(1), c.at(2)});
    const DType working = compute_type(x[0].dtype());
    const Value term = binary(op, scaled(cast(x[1], working), c["value"]), cast(x[2], working));
    return cast(cast(x[0], working) + term, x[0].dtype());
  };
}

Arg interpolate(const Call& c) {
  const DType result = result_type({c.at(0), c.at(1), c.at(2)});
  const DType working = compute_type(result);
  const Value start = cast(c.self(), working);
  const Value end = cast(c.tensor("end"), working);
  const Value weight = to_tensor(c.builder(), c["weight"], working);
  // Measuring from the nearer end gives both ends exactly.
  const Value near_start = less(abs(weight), 0.5);
  const Value step = where(near_start, weight, weight - 1) * (end - start);
  return cast(where(near_start, start, end) + step, result);
}

// Euclid's algorithm, until every element has finished.
Value greatest_common_divisor(Value a, Value b) {
  const Dims shape = broadcast_shapes(a.shape(), b.shape());
  const auto unfinished = [](Value x) { return any_of(not_equal(x, 0)); };
  const auto step = [&](Value, const Values& pair) {
    const Value done = equal(pair[1], 0);
    const Value rest = remainder(pair[0], where(done, 1, pair[1]));
    return LoopStep{{where(done, pair[0], pair[1]), rest}, {}, unfinished(rest)};
  };
  const Values start = {abs(expand(cast(a, DType::I64), shape)),
                        abs(expand(cast(b, DType::I64), shape))};
  if (start[0].numel() == 0) return start[0];
  return loop(a.builder(), Value(), unfinished(start[1]), start, step)[0];
}

Arg least_common_multiple(const Call& c) {
  const Values x = promoted(c.builder(), {c.at(0), c.at(1)});
  const Value divisor = greatest_common_divisor(x[0], x[1]);
  const Value multiple =
      cast(x[0], DType::I64) / where(equal(divisor, 0), 1, divisor) * cast(x[1], DType::I64);
  // C++ widens narrow integers first, so they wrap around only after the sign is dropped.
  const DType result = x[0].dtype();
  return cast(abs(byte_size(result) < 4 ? multiple : cast(multiple, result)), result);
}

}  // namespace

void add_arithmetic_rules(LoweringRules& rules) {
  rules.add("add", linear_combination(Op::Add, false));
  rules.add({"sub", "subtract"}, linear_combination(Op::Sub, false));
  rules.add("rsub", linear_combination(Op::Sub, true));
  rules.add({"mul", "multiply"}, multiply);
  rules.add({"div", "divide", "true_divide"}, divide);
  rules.add("floor_divide", floor_quotient);
  rules.add("remainder", modulus(false));
  rules.add("fmod", modulus(true));
  rules.add("pow", [](const Call& c) { return power_in(c, result_type({c.at(0), c.at(1)})); });
  rules.add("float_power", [](const Call& c) { return power_in(c, DType::F64); });
  rules.add("square", [](const Call& c) { return c.aten("pow", {c.self(), 2}); });
  rules.add("addcmul", add_scaled(Op::Mul));
  rules.add("addcdiv", add_scaled(Op::Div));
  rules.add("lerp", interpolate);
  rules.add("gcd", [](const Call& c) {
    const Values x = promoted(c.builder(), {c.at(0), c.at(1)});
    return cast(greatest_common_divisor(x[0], x[1]), x[0].dtype());
  });
  rules.add("lcm", least_common_multiple);
}

}  // namespace opcast
