// TensorProto and SparseTensorProto. Each throws FormatError if the data does not fit the shape.
#pragma once

#include "frontends/onnx/data_files.h"
#include "frontends/onnx/model.h"
#include "frontends/onnx/wire.h"

namespace opcast::onnx {

Weight read_tensor(Message message, DataFiles& files);
Weight read_sparse_tensor(Message message, DataFiles& files);

// Nothing for an element type that the IR cannot compute with, which `element_type_name` names.
std::optional<DType> element_type(int64_t code);
std::string element_type_name(int64_t code);

}  // namespace opcast::onnx
