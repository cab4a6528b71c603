// Complex tensors as their real and imaginary parts.
#pragma once

#include "aten/rule.h"

namespace opcast {

struct ComplexParts {
  Value re, im;
};

DType real_type(DType dtype);
// float32 for anything but float64.
DType complex_type(DType dtype);

// A real tensor has an imaginary part of 0.
ComplexParts parts_of(Value z);
Value from_parts(const ComplexParts& z);
Value conjugate(Value z);

}  // namespace opcast
