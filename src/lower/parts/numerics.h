// Formulas and rule shapes that the mathematical rules share.
#pragma once

#include <functional>
#include <limits>
#include <numbers>

#include "lower/rule.h"

namespace opcast {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kPi = std::numbers::pi;

// A formula on floats. Integers are promoted, and half types are computed in float32.
Rule float_formula(std::function<Value(Value)> formula);
// The same on the call's first two arguments, in their common type.
Rule float_formula2(std::function<Value(Value, Value)> formula);

// `x` in the float type that PyTorch computes it in.
Value widened(Value x);
// `x` in its own type, but rounded as storing it in `dtype` would. Runtimes that have no half
// kernels do not round between one op and the next.
Value rounded_as(Value x, DType dtype);
// Bools as int32, so that they can be ordered; anything else as it is.
Value ordered(Value x);
// The `dtype` argument, if the call has one.
DType dtype_or(const Call& c, DType otherwise);
bool is_number(const Arg& arg, double number);
// x * factor, where the factor is a Python scalar or None.
Value scaled(Value x, const Arg& factor);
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
