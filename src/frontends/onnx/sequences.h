// An empty sequence of ONNX has no rank, and a sequence of the IR must have one.
#pragma once

#include "builder/builder.h"

namespace opcast::onnx {

// An empty sequence that will take the type of the first item that it gets.
Value open_sequence(Builder& b, DType dtype);
bool is_open_sequence(const Type& type);
// An empty sequence of a known type.
Value empty_sequence(Builder& b, const Type& item);

}  // namespace opcast::onnx
