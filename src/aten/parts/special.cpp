#include "aten/parts/special.h"

#include <array>
#include <cmath>
#include <locale>
#include <sstream>
#include <string>

#include "aten/parts/iterating.h"
#include "aten/parts/numerics.h"
#include "support/embedded.h"

namespace opcast {
namespace {

// B(2), B(4), ...
constexpr std::array kBernoulli = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6};
// From here on, the asymptotic series in these numbers reach float64's precision.
constexpr int kFar = 10;

// The interval's ends, then the coefficients.
Floats series_named(std::string_view name) {
  const std::string_view table = embedded_file("math/approximations.txt");
  const size_t line = table.find(cat("\n", name, " "));
  check_invariant(line != std::string_view::npos, "an approximation is missing");
  const size_t start = line + name.size() + 2;
  std::istringstream text{std::string(table.substr(start, table.find('\n', start) - start))};
  text.imbue(std::locale::classic());
  Floats numbers;
  for (double number = 0; text >> number;) numbers.push_back(number);
  return numbers;
}

// The sum of B(2k) * weight(2k) / x^(2k - 2).
Value bernoulli_series(Value x, double (*weight)(double)) {
  const size_t count = x.dtype() == DType::F64 ? kBernoulli.size() : 3;
  Floats coefficients;
  for (size_t k = 0; k < count; ++k) {
    coefficients.push_back(kBernoulli.at(k) * weight(2.0 * static_cast<double>(k + 1)));
  }
  return polynomial(1.0 / square(x), coefficients);
}

// x, x + 1, ... up to where the asymptotic series start, along a new last axis.
Value first_steps(Value x) { return unsqueeze(x, {-1}) + cast(iota(x.builder(), kFar), x.dtype()); }

Value from_nearest_integer(Value x) { return x - floor(x + 0.5); }

Value erfcx_of_magnitude(Value x) {
  const Value size = abs(x);
  return approximation("erfcx", 1.0 - 8.0 / (size + 4)) * 0.5 / (size + 0.5);
}

// What Stirling's formula leaves of the logarithm of gamma.
Value stirling_tail(Value x) {
  return bernoulli_series(x, [](double n) { return 1 / (n * (n - 1)); }) / x;
}

Value log_gamma_of_positive(Value x) {
  const Value tiny = less(x, 1);
  const Value z = where(tiny, x + 1, x);
  const Value zeros = where(tiny, x * (x - 1), (x - 1) * (x - 2));
  const Value near = approximation("lgamma", log(z)) * zeros - where(tiny, log(x), 0);
  const Value far = (x - 0.5) * (log(x) - 1) + (std::log(2 * kPi) / 2 - 0.5) + stirling_tail(x);
  return where(less(x, kFar), near, far);
}

// x^a e^-x / gamma(a). For a large `a` its logarithm is a small difference of large terms, which
// Stirling's formula cancels beforehand. That keeps the digits on a target without float64.
Value gamma_density_factor(Value a, Value x) {
  const Value excess = (x - a) / a;
  const Value log_ratio = where(less(excess, -0.5), log(x / a), log_one_plus(excess));
  const Value far = a * (log_ratio - excess) + log(a / (2 * kPi)) / 2 - stirling_tail(a);
  return exp(where(less(a, kFar), a * log(x) - x - log_gamma_of_positive(a), far));
}

// Euler-Maclaurin summation.
Value zeta_of_positive(Value s, Value q) {
  const Value far = q + kFar;
  const Value last = pow(far, -s);
  Value sum = reduce_sum(pow(first_steps(q), unsqueeze(-s, {-1})), {-1});
  sum = sum + last * (far / (s - 1) + 0.5);
  Value term = last * s / far / 2;
  double order = 2;
  for (const double bernoulli : kBernoulli) {
    sum = sum + term * bernoulli;
    term = term * ((s + (order - 1)) / far) * ((s + order) / far) / ((order + 1) * (order + 2));
    order += 2;
  }
  return sum;
}

// Adds terms until no element changes by more than `tolerance` of itself.
Value converged(const Values& start, double tolerance, const IterationStep& step) {
  Builder& b = start[0].builder();
  const Value most_steps = b.integer(1 << 15);
  return loop(b, most_steps, b.integer(1, DType::Bool), start, [&](Value index, const Values& now) {
    const Values next = step(cast(index + 1, now[0].dtype()), now);
    return LoopStep{next, {}, any_of(greater(abs(next[0] - now[0]), abs(next[0]) * tolerance))};
  })[0];
}

}  // namespace

Value approximation(std::string_view name, Value x) {
  const Floats numbers = series_named(name);
  const double width = numbers[1] - numbers[0];
  Floats terms(numbers.begin() + 2, numbers.end());
  const double negligible = float_epsilon(x.dtype()) / 16 * std::abs(terms.front());
  while (terms.size() > 3 && std::abs(terms.back()) < negligible) terms.pop_back();

  // Clenshaw's recurrence, with t in [-1, 1].
  const Value twice_t = x * (4 / width) - (4 * numbers[0] / width + 2);
  Value later = Operand(terms.back()).like(x);
  Value current = twice_t * later + terms[terms.size() - 2];
  for (size_t degree = terms.size() - 2; --degree > 0;) {
    const Value next = twice_t * current - later + terms[degree];
    later = current;
    current = next;
  }
  return twice_t * current * 0.5 - later + terms.front();
}

Value scaled_erfc(Value x) {
  const Value positive = erfcx_of_magnitude(x);
  return where(less(x, 0), exp(square(x)) * 2 - positive, positive);
}

Value complementary_erf(Value x) {
  const Value positive = erfcx_of_magnitude(x) * exp(-square(x));
  return where(less(x, 0), 2.0 - positive, positive);
}

Value inverse_erf(Value x, Value w) {
  const Value far = approximation("erfinv_far", minimum(log(w), 6.7)) * sqrt(w);
  return x * where(less(w, 5), approximation("erfinv_near", w), far);
}

Value log_gamma(Value x) {
  const Value positive = log_gamma_of_positive(abs(x));
  // Gamma(x) Gamma(-x) = -pi / (x sin(pi x))
  const Value sine = unary(Op::Sin, from_nearest_integer(x) * kPi);
  const Value reflected = std::log(kPi) - log(abs(sine)) - log(abs(x)) - positive;
  return where(logical_and(less(x, 0), is_finite(x)), reflected, positive);
}

Value digamma(Value x) {
  if (x.numel() == 0) return x;
  const Value negative = less(x, 0);
  const Value z = where(negative, 1.0 - x, x);
  const Value far = z + kFar;
  const Value tail = bernoulli_series(far, [](double n) { return 1 / n; }) / square(far);
  const Value positive = log(far) - 0.5 / far - tail - reduce_sum(1.0 / first_steps(z), {-1});
  const Value angle = from_nearest_integer(x) * kPi;
  const Value cotangent = unary(Op::Sin, kPi / 2 - abs(angle)) / unary(Op::Sin, angle);
  const Value reflected = where(equal(angle, 0), kNaN, positive - cotangent * kPi);
  return where(negative, reflected, where(equal(x, 0), -1.0 / x, positive));
}

Value hurwitz_zeta(Value s, Value q) {
  const Dims shape = broadcast_shapes(s.shape(), q.shape());
  q = expand(q, shape);
  if (q.numel() == 0) return q;
  // The negative terms are, up to their sign, the difference of two sums of positive ones.
  const Value positive = greater(q, 0);
  const Value part = q - floor(q);
  const Value sums =
      zeta_of_positive(s, stack({where(positive, q, part), -q - floor(-q), 1.0 - q}, 0));
  const Value negative_terms = (select(sums, 0, 1) - select(sums, 0, 2)) * pow(-1.0, s);
  const Value sum = select(sums, 0, 0) + where(positive, 0, negative_terms);
  const Value is_pole = logical_or(equal(s, 1), logical_and(less_equal(q, 0), equal(part, 0)));
  return where(less(s, 1), kNaN, where(is_pole, kInfinity, sum));
}

Value incomplete_gamma(Value a, Value x, bool upper) {
  const DType dtype = x.dtype();
  const Dims shape = broadcast_shapes(a.shape(), x.shape());
  // The sums take hundreds of terms, whose rounding errors add up.
  a = expand(cast(a, DType::F64), shape);
  x = expand(cast(x, DType::F64), shape);
  if (x.numel() == 0) return cast(x, dtype);
  const Value factor = gamma_density_factor(a, x);
  const Value ordinary = logical_and(logical_and(greater(a, 0), greater(x, 0)), is_finite(a + x));
  const Value by_series = less(x, a + 1);
  constexpr double kTolerance = 1e-14;

  // Each method gets a harmless argument where the other one applies.
  const Value low = where(logical_and(ordinary, by_series), x, 0);
  const Value order = where(ordinary, a, 1);
  const Value series =
      converged({1.0 / order, 1.0 / order}, kTolerance, [&](Value n, const Values& now) {
        const Value term = now[1] * low / (order + n);
        return Values{now[0] + term, term};
      });
  // Legendre's continued fraction, as Steed's sum. A product of ratios would drift in float32.
  const Value by_fraction = logical_and(ordinary, logical_not(by_series));
  const Value shape_parameter = where(by_fraction, a, 1);
  const Value first = where(by_fraction, x - a + 1, 2);
  const Values start(3, 1.0 / first);
  const Value fraction = converged(start, kTolerance, [&](Value n, const Values& now) {
    const Value carried = n * (shape_parameter - n) * now[2];
    const Value ratio = 1.0 / (first + n * 2 + carried);
    const Value term = -carried * ratio * now[1];
    return Values{now[0] + term, term, ratio};
  });

  const Value direct = factor * where(by_series, series, fraction);
  const Value general = where(upper ? by_series : logical_not(by_series), 1.0 - direct, direct);
  const Value limit = cast(upper ? less(x, a) : greater(x, a), DType::F64);
  const Value defined = logical_and(greater_equal(minimum(a, x), 0), not_equal(a, x));
  return cast(where(ordinary, general, where(defined, limit, kNaN)), dtype);
}

}  // namespace opcast
