// Rule shapes and argument helpers that the mathematical rules share.
#pragma once

#include <functional>

#include "aten/rule.h"
#include "formulas/numerics.h"

namespace opcast {

// A formula on floats. Integers are promoted, and half types are computed in float32.
Rule float_formula(std::function<Value(Value)> formula);
// The same on the call's first two arguments, in their common type.
Rule float_formula2(std::function<Value(Value, Value)> formula);

// The `dtype` argument, if the call has one.
DType dtype_or(const Call& c, DType otherwise);
bool is_number(const Arg& arg, double number);
// x * factor, where the factor is a Python scalar or None.
Value scaled(Value x, const Arg& factor);

}  // namespace opcast
