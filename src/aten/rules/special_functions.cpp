// The error and gamma functions, and their relatives.
#include <cmath>
#include <numbers>

#include "aten/parts/numerics.h"
#include "aten/parts/special.h"

namespace opcast {
namespace {

constexpr double kRootTwo = std::numbers::sqrt2;

Value log_normal_cdf(Value x) {
  const Value t = abs(x) / kRootTwo;
  const Value half = scaled_erfc(t) * 0.5;
  return where(less(x, 0), log(half) - square(t), log_one_plus(-half * exp(-square(t))));
}

Value normal_quantile(Value p) {
  return inverse_erf(p * 2 - 1, -log(p * 4 * (1.0 - p))) * kRootTwo;
}

Value trigamma(Value x) {
  const Value reflects = less(x, 0.5);
  const Value positive = hurwitz_zeta(Operand(2).like(x), where(reflects, 1.0 - x, x));
  // As in PyTorch the angle is not reduced, so the poles at negative integers are large but finite.
  return where(reflects, kPi * kPi / square(unary(Op::Sin, x * kPi)) - positive, positive);
}

Arg polygamma(const Call& c) {
  const Value x = widened(c.tensor("self"));
  const DType result = floating_type(c.tensor("self").dtype());
  const int64_t n = c["n"].integer();
  require(n >= 0, "the order is negative");
  if (n < 2) return cast(n == 0 ? digamma(x) : trigamma(x), result);
  const double s = static_cast<double>(n) + 1;
  return cast(hurwitz_zeta(Operand(s).like(x), x) * (std::tgamma(s) * (n % 2 == 0 ? -1 : 1)),
              result);
}

Arg multivariate_log_gamma(const Call& c) {
  const Value x = widened(c.self());
  const int64_t p = c["p"].integer();
  const DType result = floating_type(c.self().dtype());
  if (x.numel() == 0) return cast(x, result);
  const Value arguments = unsqueeze(x, {-1}) - cast(iota(c.builder(), p), x.dtype()) * 0.5;
  const auto order = static_cast<double>(p);
  return cast(reduce_sum(log_gamma(arguments), {-1}) + order * (order - 1) * std::log(kPi) / 4,
              result);
}

}  // namespace

void add_special_functions_rules(LoweringRules& rules) {
  rules.add({"erfc", "special_erfc"}, float_formula(complementary_erf));
  rules.add("special_erfcx", float_formula(scaled_erfc));
  rules.add({"erfinv", "special_erfinv"},
            float_formula([](Value x) { return inverse_erf(x, -log((1.0 - x) * (x + 1))); }));
  rules.add("special_ndtr",
            float_formula([](Value x) { return (unary(Op::Erf, x / kRootTwo) + 1) * 0.5; }));
  rules.add("special_log_ndtr", float_formula(log_normal_cdf));
  rules.add("special_ndtri", float_formula(normal_quantile));
  rules.add("special_entr",
            float_formula([](Value x) { return where(less(x, 0), -kInfinity, -x_log_y(x, x)); }));

  rules.add({"lgamma", "special_gammaln"}, float_formula(log_gamma));
  rules.add({"mvlgamma", "special_multigammaln"}, multivariate_log_gamma);
  rules.add({"digamma", "special_digamma", "special_psi"}, float_formula(digamma));
  rules.add({"polygamma", "special_polygamma"}, polygamma);
  rules.add("special_zeta", float_formula2(hurwitz_zeta));
  rules.add({"igamma", "special_gammainc"},
            float_formula2([](Value a, Value x) { return incomplete_gamma(a, x, false); }));
  rules.add({"igammac", "special_gammaincc"},
            float_formula2([](Value a, Value x) { return incomplete_gamma(a, x, true); }));
}

}  // namespace opcast
