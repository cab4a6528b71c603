// Elementary formulas that have no op of their own.
#pragma once

#include <limits>
#include <numbers>

#include "builder/ops.h"

namespace opcast {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kPi = std::numbers::pi;

// float32 for integers and bools, as in true division and the transcendental functions.
DType floating_type(DType dtype);
// The type to compute in: float32 for the half types, else the type itself.
DType compute_type(DType dtype);

// `x` in the float type that PyTorch computes it in.
Value widened(Value x);
// Bools as int32, so that they can be ordered; anything else as it is.
Value ordered(Value x);
// A size as a scalar of x's dtype.
Value size_like(Value x, const Dim& size);

Value is_infinite(Value x);
Value is_finite(Value x);
// True for -0 too.
Value sign_bit(Value x);
Value copy_sign(Value magnitude, Value sign);
Value truncate(Value x);
Value square(Value x);
Value log_one_plus(Value x);
Value exp_minus_one(Value x);
Value log_add_exp(Value a, Value b);
Value log_sigmoid(Value x);
// x * log(y), and 0 where x is 0.
Value x_log_y(Value x, Value y);
Value hypotenuse(Value a, Value b);
Value arc_tangent(Value y, Value x);
// The coefficients start at the constant term.
Value polynomial(Value x, const Floats& coefficients);

// A matrix product, also of empty operands.
Value matrix_product(Value a, Value b);

}  // namespace opcast
