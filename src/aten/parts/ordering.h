// Sorting and searching, for the rules that build on them.
#pragma once

#include "builder/ops.h"

namespace opcast {

struct Sorted {
  Value values, indices;
};

// The first `count` elements along `axis` in a stable order. Only with `nan_is_largest` does a NaN
// get PyTorch's place for it, which costs a second sort.
Sorted sorted_along(Value x, int64_t axis, const Dim& count, bool descending, bool nan_is_largest);
// All of the last axis, ascending, with NaN last.
Sorted sorted_rows(Value x);

// For each of `values`, the position in the last axis of `sequence` before which it would go, or
// with `right` the last such. `sequence` is a vector, or has the leading axes of `values`.
Value insertion_points(Value sequence, Value values, bool right);

}  // namespace opcast
