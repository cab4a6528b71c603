// Activations and elementary functions in terms of simpler ones, to the precision of their dtype.
#include <cmath>
#include <numbers>

#include "legalise/rewrites.h"

namespace opcast {
namespace {

using std::numbers::pi;

Value tanh_of(Value x) { return unary(Op::Tanh, x); }
Value with_sign_of(Value x, Value magnitude) { return where(less(x, 0), -magnitude, magnitude); }

// coefficients[0] + coefficients[1] * x + ...
Value polynomial(Value x, const Floats& coefficients) {
  Value sum = x * coefficients.back();
  for (size_t i = coefficients.size() - 2; i > 0; --i) sum = (sum + coefficients[i]) * x;
  return sum + coefficients[0];
}

// Near 0, the second term restores what was lost in rounding 1 + x.
Value log_one_plus(Value x) {
  const Value rounded = x + 1;
  return log(rounded) + where(less(abs(x), 0.5), (x - (rounded - 1)) / rounded, 0);
}

// exp(x) - 1 = tanh(x / 2) * (exp(x) + 1), in which nothing cancels.
Value exp_minus_one(Value x) { return tanh_of(x * 0.5) * (exp(x) + 1); }

// Both forms are spelled as the patterns that runtimes fuse again.
Values gelu(const Rejected& at) {
  const Value x = at.input(0);
  if (at.attributes().string_or("approximate", "none") != "tanh") {
    return {x * (unary(Op::Erf, x / std::numbers::sqrt2) + 1) * 0.5};
  }
  const Value step = tanh_of((x + pow(x, 3) * 0.044715) * std::sqrt(2 / pi)) + 1;
  return {x * 0.5 * step};
}

Values hard_swish(const Rejected& at) {
  return {at.input(0) * unary(Op::HardSigmoid, at.input(0), {{"alpha", 1.0 / 6}, {"beta", 0.5}})};
}

Values hard_sigmoid(const Rejected& at) {
  const Attributes& given = at.attributes();
  return {clamp(at.input(0) * given.float_or("alpha", 0.2) + given.float_or("beta", 0.5), 0, 1)};
}

Values mish(const Rejected& at) {
  return {at.input(0) * tanh_of(unary(Op::Softplus, at.input(0)))};
}

Values softplus(const Rejected& at) {
  return {unary(Op::Relu, at.input(0)) + log_one_plus(exp(-abs(at.input(0))))};
}

Values leaky(const Rejected& at) {
  const Value x = at.input(0);
  const Operand slope =
      at.node.op == Op::PRelu ? Operand(at.input(1)) : at.attributes().float_or("alpha", 0.01);
  return {where(greater(x, 0), x, x * slope)};
}

Values elu(const Rejected& at) {
  const Value x = at.input(0);
  return {where(greater(x, 0), x, exp_minus_one(x) * at.attributes().float_or("alpha", 1))};
}

Values selu(const Rejected& at) {
  const double alpha = at.attributes().float_or("alpha", 1.6732632423543772);
  const double gamma = at.attributes().float_or("gamma", 1.0507009873554805);
  return {unary(Op::Elu, at.input(0), {{"alpha", alpha}}) * gamma};
}

Values celu(const Rejected& at) {
  const Value x = at.input(0);
  const double alpha = at.attributes().float_or("alpha", 1);
  if (alpha > 0) return {unary(Op::Elu, x / alpha) * alpha};
  return {where(greater(x, 0), x, exp_minus_one(x / alpha) * alpha)};
}

Values sigmoid(const Rejected& at) { return {1 / (exp(-at.input(0)) + 1)}; }
Values reciprocal(const Rejected& at) { return {1 / at.input(0)}; }

Values hyperbolic_tangent(const Rejected& at) {
  const Value x = at.input(0);
  const Value near_zero = x * polynomial(x * x, {1, -1.0 / 3, 2.0 / 15, -17.0 / 315, 62.0 / 2835});
  return {where(less(abs(x), 0.05), near_zero, 1 - 2 / (exp(x * 2) + 1))};
}

Values softmax(const Rejected& at) {
  const Value x = at.input(0);
  const Ints axes = {at.attributes().int_or("axis", -1)};
  const Value shifted = x - reduce_max(x, axes, true);
  const Value total = reduce_sum(exp(shifted), axes, true);
  return {at.node.op == Op::Softmax ? exp(shifted) / total : shifted - log(total)};
}

// Halves go to the even neighbour. Only Less and Greater are used, which every opset has.
Values round_to_even(const Rejected& at) {
  const Value below = floor(at.input(0));
  const Value excess = at.input(0) - below;
  const Value is_odd = greater(below - floor(below * 0.5) * 2, 0.5);
  const Value goes_up =
      logical_or(greater(excess, 0.5), logical_and(logical_not(less(excess, 0.5)), is_odd));
  return {below + cast(goes_up, below.dtype())};
}

Values ceiling(const Rejected& at) { return {-floor(-at.input(0))}; }

// From 1 / epsilon on, every float is whole.
Values floor_through_integers(const Rejected& at) {
  const Value x = at.input(0);
  const Value truncated =
      cast(cast(x, x.dtype() == DType::F64 ? DType::I64 : DType::I32), x.dtype());
  const Value below = truncated - cast(greater(truncated, x), x.dtype());
  return {where(less(abs(x), 1 / float_epsilon(x.dtype())), below, x)};
}

// exp(|x|) is taken in two halves, so that it does not overflow before the result does.
Values hyperbolic_cosine(const Rejected& at) {
  const Value root = exp(abs(at.input(0)) * 0.5);
  const Value half = root * 0.5 * root;
  return {half + 0.25 / half};
}

Values hyperbolic_sine(const Rejected& at) {
  return {tanh_of(at.input(0)) * unary(Op::Cosh, at.input(0))};
}

constexpr double kDwarfsOne = 1e9;  // its square is unchanged by adding 1

Values inverse_hyperbolic_sine(const Rejected& at) {
  const Value a = abs(at.input(0));
  const Value moderate = log_one_plus(a + a * a / (sqrt(a * a + 1) + 1));
  return {
      with_sign_of(at.input(0), where(less(a, kDwarfsOne), moderate, log(a) + std::numbers::ln2))};
}

Values inverse_hyperbolic_cosine(const Rejected& at) {
  const Value x = at.input(0);
  const Value moderate = log_one_plus(x - 1 + sqrt(x - 1) * sqrt(x + 1));
  return {where(less(x, kDwarfsOne), moderate, log(x) + std::numbers::ln2)};
}

Values inverse_hyperbolic_tangent(const Rejected& at) {
  return {(log_one_plus(at.input(0)) - log_one_plus(-at.input(0))) * 0.5};
}

Values cosine(const Rejected& at) {
  const Value sine = unary(Op::Sin, at.input(0) * 0.5);
  return {1 - sine * sine * 2};
}

Values tangent(const Rejected& at) {
  return {unary(Op::Sin, at.input(0)) / unary(Op::Cos, at.input(0))};
}

// Halving the angle three times brings its tangent below 0.2, where the power series is quick.
Values arc_tangent(const Rejected& at) {
  constexpr double kAsGoodAsInfinite = 1e18;
  Value t = clamp(at.input(0), -kAsGoodAsInfinite, kAsGoodAsInfinite);
  for (int i = 0; i < 3; ++i) t = t / (sqrt(t * t + 1) + 1);
  Floats series;
  for (int n = 0; n < (t.dtype() == DType::F64 ? 12 : 5); ++n) {
    series.push_back((n % 2 == 0 ? 8.0 : -8.0) / (2 * n + 1));
  }
  return {t * polynomial(t * t, series)};
}

Values arc_sine(const Rejected& at) {
  const Value x = at.input(0);
  return {unary(Op::Atan, x / (sqrt((1 - x) * (x + 1)) + 1)) * 2};
}

Values arc_cosine(const Rejected& at) {
  const Value x = at.input(0);
  return {unary(Op::Atan, sqrt((1 - x) / (x + 1))) * 2};
}

// Near 0, the power series. Elsewhere, the trapezoid rule on erfc's integral with the correction
// for its poles, whose error at a step of 1/2 is exp(-4 pi^2), or 7e-18.
Values erf_in_float64(const Rejected& at) {
  const Value x = at.input(0);
  if (x.dtype() != DType::F64) return {};
  constexpr int kTerms = 12;
  Floats series;
  double term = 2 * std::numbers::inv_sqrtpi;
  for (int n = 0; n < kTerms; ++n) {
    series.push_back(term / (2 * n + 1));
    term /= -(n + 1);
  }
  const Value a = clamp(abs(x), 0.5, 6);
  const Value square = a * a;
  Value sum = 0.5 / square;
  for (int n = 1; n <= kTerms; ++n) sum = sum + std::exp(-0.25 * n * n) / (square + 0.25 * n * n);
  const Value complement = a / pi * exp(-square) * sum - 2 / (exp(a * (4 * pi)) - 1);
  return {
      where(greater(abs(x), 0.5), with_sign_of(x, 1 - complement), x * polynomial(x * x, series))};
}

// Formula 7.1.26 of Abramowitz and Stegun. The sign needs no Where, which opset 7 lacks as well.
Values erf_approximately(const Rejected& at) {
  const Value x = at.input(0);
  if (x.dtype() != DType::F32) return {};
  at.b.note(NoteKind::Precision, "erf is approximated, to within 1e-6, because there is no Erf op");
  const Value t = 1 / (abs(x) * 0.3275911 + 1);
  const Value tail =
      t * polynomial(t, {0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429});
  const Value sign = cast(greater(x, 0), DType::F32) - cast(less(x, 0), DType::F32);
  return {sign * (1 - tail * exp(-(x * x)))};
}

}  // namespace

void add_functions_rewrites(LegalRewrites& rewrites) {
  const auto decompose = [&](Op op, LegalRewrite rewrite) {
    rewrites.add(op, Tier::Decompose, rewrite);
  };
  decompose(Op::Gelu, gelu);
  decompose(Op::HardSwish, hard_swish);
  decompose(Op::HardSigmoid, hard_sigmoid);
  decompose(Op::Mish, mish);
  decompose(Op::Softplus, softplus);
  decompose(Op::LeakyRelu, leaky);
  decompose(Op::PRelu, leaky);
  decompose(Op::Elu, elu);
  decompose(Op::Selu, selu);
  decompose(Op::Celu, celu);
  decompose(Op::Sigmoid, sigmoid);
  decompose(Op::Reciprocal, reciprocal);
  decompose(Op::Tanh, hyperbolic_tangent);
  decompose(Op::Softmax, softmax);
  decompose(Op::LogSoftmax, softmax);
  decompose(Op::Round, round_to_even);
  decompose(Op::Ceil, ceiling);
  decompose(Op::Floor, floor_through_integers);
  decompose(Op::Cosh, hyperbolic_cosine);
  decompose(Op::Sinh, hyperbolic_sine);
  decompose(Op::Asinh, inverse_hyperbolic_sine);
  decompose(Op::Acosh, inverse_hyperbolic_cosine);
  decompose(Op::Atanh, inverse_hyperbolic_tangent);
  decompose(Op::Cos, cosine);
  decompose(Op::Tan, tangent);
  decompose(Op::Atan, arc_tangent);
  decompose(Op::Asin, arc_sine);
  decompose(Op::Acos, arc_cosine);
  decompose(Op::Erf, erf_in_float64);
  rewrites.add(Op::Erf, Tier::Approximate, erf_approximately);
}

}  // namespace opcast
