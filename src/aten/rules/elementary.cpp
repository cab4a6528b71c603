// Signs, rounding, and the elementary functions.
#include <cmath>
#include <numbers>

#include "aten/parts/numerics.h"

namespace opcast {
namespace {

Rule float_op(Op op) {
  return [op](const Call& c) -> Arg {
    return unary(op, cast(c.self(), floating_type(c.self().dtype())));
  };
}

Rule rounding(Op op) {
  return [op](const Call& c) -> Arg {
    return is_float(c.self().dtype()) ? unary(op, c.self()) : c.self();
  };
}

Arg round_to_decimals(const Call& c) {
  const Value x = c.self();
  const int64_t decimals = c["decimals"].value_or(0).integer();
  if (!is_float(x.dtype())) return x;
  if (decimals == 0) return unary(Op::Round, x);
  const double unit = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  const Value wide = widened(x);
  return cast(
      decimals > 0 ? unary(Op::Round, wide * unit) / unit : unary(Op::Round, wide / unit) * unit,
      x.dtype());
}

Arg sign(const Call& c) {
  const Value x = c.self();
  if (x.dtype() == DType::Bool) return x;
  const Value signs = unary(Op::Sign, x);
  return is_float(x.dtype()) ? where(is_nan(x), 0, signs) : signs;
}

Arg logit(const Call& c) {
  Value x = widened(c.self());
  if (c.has("eps") && c["eps"].number() >= 0) {
    const Value low = Operand(c["eps"].number()).like(x);
    x = where(less(x, low), low, minimum(x, 1.0 - low));
  }
  return cast(log(x / (1.0 - x)), floating_type(c.self().dtype()));
}

// Exact at the powers of the base, where models round it down to pick a level or a bucket.
Value logarithm(Value x, double base) {
  const Value estimate = log(x) / std::log(base);
  const Value whole = floor(estimate + 0.5);
  return where(equal(pow(base, whole), x), whole, estimate);
}

// x * 2^exponent in two halves, since the power alone may overflow where the product does not.
Value times_power_of_two(Value x, Value exponent) {
  const Value half = floor(clamp(exponent, -4096, 4096) * 0.5);
  return x * pow(2.0, half) * pow(2.0, exponent - half);
}

// The e for which |x| lies in [2^(e-1), 2^e), for finite x other than 0.
Value binary_exponent(Value x) {
  const Value guess = floor(log(abs(x)) * std::numbers::log2e) + 1;
  const Value mantissa = times_power_of_two(abs(x), -guess);
  return guess + cast(greater_equal(mantissa, 1), x.dtype()) - cast(less(mantissa, 0.5), x.dtype());
}

Arg split_exponent(const Call& c) {
  const Value x = widened(c.self());
  const Value ordinary = logical_and(is_finite(x), not_equal(x, 0));
  const Value exponent = where(ordinary, binary_exponent(x), 0);
  return Args{cast(times_power_of_two(x, -exponent), c.self().dtype()), cast(exponent, DType::I32)};
}

Arg next_after(const Call& c) {
  const Values operands = promoted(c.builder(), {c.at(0), c.at(1)});
  const DType dtype = operands[0].dtype();
  const Value x = widened(operands[0]);
  const Value target = widened(operands[1]);
  const double epsilon = float_epsilon(dtype);
  const double highest = highest_float(dtype);
  const double smallest = std::ldexp(epsilon, 1 - std::ilogb(highest));
  const Value direction = where(greater(target, x), 1, Operand(-1).like(x));
  const Value binade = pow(2.0, binary_exponent(x) - 1);
  // Floats lie twice as close together just inside a power of two.
  const Value shrinks = logical_and(equal(abs(x), binade), less(x * direction, 0));
  const Value spacing = binade * where(shrinks, epsilon / 2, Operand(epsilon).like(x));
  const Value step = where(equal(x, 0), smallest, maximum(spacing, smallest));
  const Value moved = where(is_infinite(x), direction * -highest, x + direction * step);
  const Value stays = logical_or(equal(x, target), is_nan(target));
  return cast(where(stays, target, moved), dtype);
}

void add_rounding(LoweringRules& rules) {
  rules.add({"abs", "absolute"}, [](const Call& c) {
    const Value x = c.self();
    return x.dtype() == DType::Bool || is_unsigned(x.dtype()) ? x : abs(x);
  });
  rules.add({"neg", "negative"}, [](const Call& c) {
    return is_unsigned(c.self().dtype()) ? binary(Op::Sub, 0, c.self()) : -c.self();
  });
  rules.add("positive", [](const Call& c) { return c.self(); });
  rules.add({"sign", "sgn"}, sign);
  rules.add("copysign", float_formula2(copy_sign));
  rules.add("floor", rounding(Op::Floor));
  rules.add("ceil", rounding(Op::Ceil));
  rules.add({"round", "special_round"}, round_to_decimals);
  rules.add({"trunc", "fix"}, [](const Call& c) {
    return is_float(c.self().dtype()) ? truncate(c.self()) : c.self();
  });
  rules.add("frac", [](const Call& c) { return c.self() - truncate(c.self()); });
  rules.add("frexp", split_exponent);
  rules.add("ldexp", float_formula2(times_power_of_two));
  rules.add("nextafter", next_after);
}

void add_exponentials(LoweringRules& rules) {
  rules.add("reciprocal", float_op(Op::Reciprocal));
  rules.add("sqrt", float_op(Op::Sqrt));
  rules.add("rsqrt", [](const Call& c) {
    return unary(Op::Reciprocal, sqrt(cast(c.self(), floating_type(c.self().dtype()))));
  });
  rules.add("hypot", float_formula2(hypotenuse));
  rules.add("exp", float_op(Op::Exp));
  rules.add({"exp2", "special_exp2"}, float_formula([](Value x) { return pow(2.0, x); }));
  rules.add({"expm1", "special_expm1"}, float_formula(exp_minus_one));
  rules.add("log", float_op(Op::Log));
  rules.add("log2", float_formula([](Value x) { return logarithm(x, 2); }));
  rules.add("log10", float_formula([](Value x) { return logarithm(x, 10); }));
  rules.add({"log1p", "special_log1p"}, float_formula(log_one_plus));
  rules.add("logaddexp", float_formula2(log_add_exp));
  rules.add("logaddexp2", float_formula2([](Value a, Value b) {
              return log_add_exp(a * std::numbers::ln2, b * std::numbers::ln2) / std::numbers::ln2;
            }));
  rules.add({"xlogy", "special_xlogy"}, float_formula2(x_log_y));
  rules.add("special_xlog1py", float_formula2([](Value x, Value y) {
              const Value vanishes = logical_and(equal(x, 0), logical_not(is_nan(y)));
              return where(vanishes, 0, x * log_one_plus(y));
            }));
  rules.add({"sigmoid", "special_expit"}, float_op(Op::Sigmoid));
  rules.add({"logit", "special_logit"}, logit);
  rules.add({"erf", "special_erf"}, float_op(Op::Erf));
}

void add_trigonometry(LoweringRules& rules) {
  rules.add("sin", float_op(Op::Sin));
  rules.add("cos", float_op(Op::Cos));
  rules.add("tan", float_op(Op::Tan));
  rules.add("sinh", float_op(Op::Sinh));
  rules.add("cosh", float_op(Op::Cosh));
  rules.add("tanh", float_op(Op::Tanh));
  rules.add({"asin", "arcsin"}, float_op(Op::Asin));
  rules.add({"acos", "arccos"}, float_op(Op::Acos));
  rules.add({"atan", "arctan"}, float_op(Op::Atan));
  rules.add({"asinh", "arcsinh"}, float_op(Op::Asinh));
  rules.add({"acosh", "arccosh"}, float_op(Op::Acosh));
  rules.add({"atanh", "arctanh"}, float_op(Op::Atanh));
  rules.add({"atan2", "arctan2"}, float_formula2(arc_tangent));
  rules.add("deg2rad", float_formula([](Value x) { return x * (kPi / 180); }));
  rules.add("rad2deg", float_formula([](Value x) { return x * (180 / kPi); }));
  rules.add({"sinc", "special_sinc"}, float_formula([](Value x) {
              return where(equal(x, 0), 1, unary(Op::Sin, x * kPi) / (x * kPi));
            }));
}

}  // namespace

void add_elementary_rules(LoweringRules& rules) {
  add_rounding(rules);
  add_exponentials(rules);
  add_trigonometry(rules);
}

}  // namespace opcast
