// TensorProto and SparseTensorProto. Each throws FormatError if the data does not fit the shape.
#pragma once

#include "frontends/onnx/data_files.h"
#include "frontends/onnx/model.h"
#include "frontends/onnx/wire.h"

namespace opcast::onnx {

Weight read_tensor(Message message, DataFiles& files);
// It is made dense, and its size is added to `dense_bytes`, which is the total for the file.
Weight read_sparse_tensor(Message message, DataFiles& files, uint64_t& dense_bytes);

// Nothing for an element type that the IR cannot compute with, which `element_type_name` names.
std::optional<DType> element_type(int64_t code);
std::string element_type_name(int64_t code);

}  // namespace opcast::onnx
