// Changing the dtype that a node works on, and removing the casts that this leaves behind.
#pragma once

#include <functional>

#include "legalise/legality.h"

namespace opcast {

// Changes each attribute that names `from`, or is a tensor of it.
Attributes with_dtype(Attributes attributes, DType from, DType to);

// For a cast of a cast whose middle dtype changes nothing, the direct cast; else null.
Value merge_casts(const Node& node, const Legality& legality);

// The same node on `dtype` in place of its principal dtype, with its results cast back. `convert`
// gives each operand in the new dtype. Returns none for a node whose dtype cannot be changed.
Values on_dtype(Builder& b, const Node& node, DType dtype,
                const std::function<Value(Value)>& convert);

// The same node with int32 for each int64 operand and result, except where ONNX demands int64.
// The results are cast back, for the next narrowed node to undo. Returns none if nothing changes.
Values on_int32(Builder& b, const Node& node);

// `x`, which is int64, as int32, undoing a cast if it can. Constants are clamped.
Value as_int32(Value x);

}  // namespace opcast
