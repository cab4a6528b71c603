// Bounds on the elements of integer tensors.
#pragma once

#include <functional>

#include "ir/graph.h"

namespace opcast {

Interval dtype_range(DType dtype);
inline bool contains(Interval outer, Interval inner) {
  return outer.low <= inner.low && inner.high <= outer.high;
}

// What output `index` of `node` would hold if integers never wrapped around, given the ranges of
// its operands. Unbounded where nothing is known. Sizes of tensors are taken to be at most 2^30.
Interval unwrapped_range(const Node& node, size_t index,
                         const std::function<Interval(Value)>& range_of);

// Bounds on `x` from a short walk over the nodes that lead to it; at worst those of its dtype.
Interval value_range(Value x);

// Covers every integer that `node` reads, computes or gives in its principal dtype, unwrapped.
Interval working_range(const Node& node);

// The run of integers that `dtype` holds exactly.
Interval exact_integers(DType dtype);
// How many elements a reduction or a CumSum runs over.
Dim reduced_size(const Node& node);
// Whether the size is 0, or comes from the data and could be. A dynamic axis is taken to be at
// least 1.
bool may_be_zero(const Dim& size);

}  // namespace opcast
