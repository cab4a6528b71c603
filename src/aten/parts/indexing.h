// Pieces shared by the rules that read or write by index.
#pragma once

#include <cstdint>
#include <string>

#include "builder/ops.h"

namespace opcast {

// One int64 vector for each axis of `mask`: the coordinates of its nonzero elements.
Values nonzero_coordinates(Value mask);
// Indices into an axis of `size`, with the negative ones counted from its end.
Value wrapped(Value indices, const Dim& size);
// A 0-d tensor as a vector; any other as it is.
Value at_least_vector(Value x);
// The vector `index` laid along `axis` and repeated to `shape`.
Value spread_along(Value index, int64_t axis, const Dims& shape);
// scatter_elements with a reduction, for any dtype: bools count, and half types add in float32.
Value scatter_combined(Value x, Value indices, Value updates, int64_t axis,
                       const std::string& reduction);

}  // namespace opcast
