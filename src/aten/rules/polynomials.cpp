// Orthogonal polynomials, by their three-term recurrences. Each element may have its own degree.
#include <functional>
#include <string>

#include "aten/parts/iterating.h"
#include "aten/parts/numerics.h"

namespace opcast {
namespace {

// The polynomial of degree k + 1, from those of the degrees k and k - 1.
using Recurrence = std::function<Value(Value k, Value current, Value previous)>;

// A fractional degree is truncated, and a negative one gives 0.
Value evaluate(Value degree, Value first, const Recurrence& next) {
  Builder& b = first.builder();
  const Value linear = expand(first, broadcast_shapes(first.shape(), degree.shape()));
  if (linear.numel() == 0) return linear;
  const Value highest = reduce_max(cast(degree, DType::I64), axis_range(0, degree.rank()));
  const auto raise = [&](Value step, const Values& now) {
    const Value k = cast(step + 1, first.dtype());
    const Value goes_on = greater_equal(degree, k + 1);
    return Values{where(goes_on, next(k, now[0], now[1]), now[0]), now[0]};
  };
  const Value value =
      iterate(max(b.as_dim(highest) - 1, 0), {linear, full_like(linear, 1)}, raise)[0];
  return where(greater_equal(degree, 1), value, cast(greater(degree, -1), first.dtype()));
}

// The four kinds differ only in their polynomial of degree 1.
Rule chebyshev(double slope, double offset, bool shifted) {
  return float_formula2([=](Value x, Value degree) {
    const Value t = shifted ? x * 2 - 1 : x;
    return evaluate(degree, t * slope + offset, [&](Value, Value current, Value previous) {
      return t * 2 * current - previous;
    });
  });
}

// The physicists' polynomials have a scale of 2, and the probabilists' of 1.
Rule hermite(double scale) {
  return float_formula2([scale](Value x, Value degree) {
    const Value too_high = greater_equal(degree, x.dtype() == DType::F64 ? 513 : 129);
    const Value value = evaluate(where(too_high, 0, degree), x * scale,
                                 [&](Value k, Value current, Value previous) {
                                   return x * scale * current - k * scale * previous;
                                 });
    return where(too_high, kNaN, value);
  });
}

Value laguerre(Value x, Value degree) {
  return evaluate(degree, 1.0 - x, [&](Value k, Value current, Value previous) {
    return ((k * 2 + (1.0 - x)) * current - k * previous) / (k + 1);
  });
}

Value legendre(Value x, Value degree) {
  return evaluate(degree, x, [&](Value k, Value current, Value previous) {
    return ((k * 2 + 1) * x * current - k * previous) / (k + 1);
  });
}

}  // namespace

void add_polynomials_rules(LoweringRules& rules) {
  for (const bool shifted : {false, true}) {
    const std::string family = cat("special_", shifted ? "shifted_" : "", "chebyshev_polynomial_");
    rules.add(family + "t", chebyshev(1, 0, shifted));
    rules.add(family + "u", chebyshev(2, 0, shifted));
    rules.add(family + "v", chebyshev(2, -1, shifted));
    rules.add(family + "w", chebyshev(2, 1, shifted));
  }
  rules.add("special_hermite_polynomial_h", hermite(2));
  rules.add("special_hermite_polynomial_he", hermite(1));
  rules.add("special_laguerre_polynomial_l", float_formula2(laguerre));
  rules.add("special_legendre_polynomial_p", float_formula2(legendre));
}

}  // namespace opcast
