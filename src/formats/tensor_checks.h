// The limits on a tensor that a file describes. Each throws FormatError.
#pragma once

#include <cstddef>

#include "tensor/tensor.h"

namespace opcast {

void check_rank(size_t rank);
// No size is negative, and the product of those that are not 0 is within limits::kElements.
void check_shape(const Ints& shape);
// Also that there is one stride for each axis. Tensor::view checks them against the storage.
void check_layout(const Ints& shape, const Ints& strides);

}  // namespace opcast
