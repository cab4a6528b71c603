// Converts runs of elements between types, as PyTorch's casts do.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tensor/dtype.h"

namespace opcast {

// Floats round to nearest even, integers wrap around, and a complex number keeps its real part.
// A quantized type stands for its integers. Neither buffer needs to be aligned.
void convert_elements(DType from, const std::byte* source, DType to, std::byte* into,
                      int64_t count);

// The nearest number that the float type `dtype` has.
double round_to(DType dtype, double value);

}  // namespace opcast
