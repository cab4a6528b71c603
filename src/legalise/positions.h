// Index arithmetic that several decompositions share. Positions are int64 and never negative.
#pragma once

#include <functional>

#include "builder/ops.h"

namespace opcast {

struct Rejected;

// Gather for positions, which needs no guard against negative indices.
Value take(Value x, Value positions, int64_t axis);

// `indices` as positions along an axis of `size`: a negative one counts from the end.
Value as_positions(Value indices, const Dim& size);

// Where each element of a tensor of `shape` lies in the flattened `whole`, leaving out the step
// along `skipped_axis`. The result broadcasts to `shape`.
Value flat_offsets(Builder& b, const Dims& shape, const Dims& whole, int64_t skipped_axis = -1);

// What GatherND's coordinates pick from `x`, as positions along the first axis of a table.
struct Rows {
  Value table;
  Value positions;
};
Rows as_rows(Value x, Value coordinates);
// The same for the elements that GatherElements' indices pick.
Rows as_rows(Value x, Value indices, int64_t axis);

// The elements of an integer vector or scalar as sizes, whether or not they are known already.
Dims elements_as_dims(Value list);

// Applies `step` for distance = 1, 2, 4, ... while it is below `length`: the frame of a prefix
// scan.
Value scan_by_doubling(const Rejected& at, Value start, const Dim& length,
                       const std::function<Value(Value partial, Value distance)>& step);

}  // namespace opcast
