// Bessel and Airy functions. tools/generate_approximations.py says what each series stands for.
#include "aten/parts/numerics.h"
#include "aten/parts/special.h"

namespace opcast {
namespace {

// exp(-|x|) I(x)
Value scaled_i(Value x, int order) {
  const Value size = abs(x);
  const Value near = approximation(cat("i", order, "_near"), size);
  const Value far = approximation(cat("i", order, "_far"), 1.0 / size) / sqrt(size);
  if (order == 0) return where(less(size, 8), near, far);
  return where(less(size, 8), near * x, far * unary(Op::Sign, x));
}

Value bessel_i(Value x, int order) { return scaled_i(x, order) * exp(abs(x)); }

// exp(x) K(x)
Value scaled_k(Value x, int order) {
  const Value regular = approximation(cat("k", order, "_near"), square(x));
  const Value singular = log(x) * bessel_i(x, order);
  const Value near = (order == 0 ? regular - singular : regular / x + singular) * exp(x);
  const Value far = approximation(cat("k", order, "_far"), 1.0 / x) / sqrt(x);
  return where(equal(x, 0), kInfinity, where(less(x, 2), near, far));
}

Value bessel_k(Value x, int order) { return scaled_k(x, order) * exp(-x); }

// sin(x + shift), without rounding the shift away when x is large.
Value shifted_sine(Value x, Value shift) {
  return unary(Op::Sin, x) * unary(Op::Cos, shift) + unary(Op::Cos, x) * unary(Op::Sin, shift);
}

// Y far from 0, or a quarter turn ahead of it, J.
Value wave(Value x, int order, double lead) {
  const Value u = 1.0 / square(x);
  const Value shift =
      approximation(cat("phase", order), u) / x + (lead - (2 * order + 1) * kPi / 4);
  return approximation(cat("modulus", order), u) / sqrt(x) * shifted_sine(x, shift);
}

Value near_j(Value x, int order) {
  const Value even = approximation(cat("j", order, "_near"), square(x));
  return order == 0 ? even : even * x;
}

Value bessel_j(Value x, int order) {
  const Value far = wave(abs(x), order, kPi / 2);
  return where(less(abs(x), 5), near_j(x, order), order == 0 ? far : far * unary(Op::Sign, x));
}

Value bessel_y(Value x, int order) {
  const Value regular = approximation(cat("y", order, "_near"), square(x));
  const Value near = (order == 0 ? regular : regular / x) + log(x) * near_j(x, order) * (2 / kPi);
  return where(equal(x, 0), -kInfinity, where(less(x, 5), near, wave(x, order, 0)));
}

Value airy(Value x) {
  const Value root = sqrt(abs(x));
  const Value z = abs(x) * root * (2.0 / 3);
  const Value u = 1.0 / z;
  const Value decay = approximation("airy_decay", u) * exp(-z);
  const Value swing =
      approximation("airy_modulus", u) * shifted_sine(z, approximation("airy_phase", u) + kPi / 2);
  const Value near = logical_and(greater(x, -3), less(x, 2));
  const Value value =
      where(near, approximation("airy_near", x), where(greater(x, 0), decay, swing) / sqrt(root));
  return where(is_infinite(x), kNaN, value);
}

Rule of_order(Value (*function)(Value, int), int order) {
  return float_formula([function, order](Value x) { return function(x, order); });
}

}  // namespace

void add_bessel_rules(LoweringRules& rules) {
  for (const int order : {0, 1}) {
    rules.add({cat("special_i", order), cat("special_modified_bessel_i", order)},
              of_order(bessel_i, order));
    rules.add(cat("special_i", order, "e"), of_order(scaled_i, order));
    rules.add(cat("special_modified_bessel_k", order), of_order(bessel_k, order));
    rules.add(cat("special_scaled_modified_bessel_k", order), of_order(scaled_k, order));
    rules.add(cat("special_bessel_j", order), of_order(bessel_j, order));
    rules.add(cat("special_bessel_y", order), of_order(bessel_y, order));
  }
  rules.add("i0", of_order(bessel_i, 0));
  rules.add("special_spherical_bessel_j0", float_formula([](Value x) {
              return where(is_infinite(x), 0, where(equal(x, 0), 1, unary(Op::Sin, x) / x));
            }));
  rules.add("special_airy_ai", float_formula(airy));
}

}  // namespace opcast
