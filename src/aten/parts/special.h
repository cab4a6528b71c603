// Special functions of float32 or float64 tensors, good to about the dtype's precision.
#pragma once

#include <string_view>

#include "builder/ops.h"

namespace opcast {

// A series from data/math/approximations.txt. Outside its interval the result means nothing.
Value approximation(std::string_view name, Value x);

// exp(x^2) erfc(x)
Value scaled_erfc(Value x);
Value complementary_erf(Value x);
// erfinv(x), given w = -log(1 - x^2), which the caller can compute without cancellation.
Value inverse_erf(Value x, Value w);

Value log_gamma(Value x);
Value digamma(Value x);
// The sum of (q + k)^-s over k = 0, 1, ...
Value hurwitz_zeta(Value s, Value q);
// The regularised P(a, x), or with `upper` 1 - P(a, x).
Value incomplete_gamma(Value a, Value x, bool upper);

}  // namespace opcast
