// The pieces of onnx.proto that opcast writes: field numbers, tensors, types and attributes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <protozero/pbf_writer.hpp>

#include "ir/graph.h"

namespace opcast::proto {

using Writer = protozero::pbf_writer;
using Field = protozero::pbf_tag_type;

namespace model {
constexpr Field kIrVersion = 1, kProducerName = 2, kProducerVersion = 3, kDomain = 4, kVersion = 5,
                kDocString = 6, kGraph = 7, kOpsetImport = 8, kMetadata = 14;
}
namespace opset {
constexpr Field kDomain = 1, kVersion = 2;
}
namespace graph {
constexpr Field kNode = 1, kName = 2, kInitializer = 5, kInput = 11, kOutput = 12, kValueInfo = 13;
}
namespace node {
constexpr Field kInput = 1, kOutput = 2, kName = 3, kOpType = 4, kAttribute = 5, kDocString = 6,
                kDomain = 7;
}
namespace tensor {
constexpr Field kDims = 1, kDataType = 2, kName = 8, kRawData = 9, kExternalData = 13,
                kDataLocation = 14;
}

// The tag and length that precede `length` bytes of a field, for bytes that come separately.
std::string field_header(Field field, uint64_t length);
// A TensorProto without its data.
std::string tensor_header(std::string_view name, const Tensor& tensor);
// What stands before that many bytes of a tensor's elements.
std::string raw_data_header(uint64_t bytes);

void add_entry(Writer& parent, Field field, const std::string& key, const std::string& value);
// Reads the tensor whole, so it is for small ones.
void add_tensor(Writer& parent, Field field, std::string_view name, const Tensor& tensor);
void add_value_info(Writer& graph, Field field, const std::string& name, const Type& type);

void add_attribute(Writer& node, const std::string& name, const Attribute& attribute);
void add_graph_attribute(Writer& node, const std::string& name, const std::string& graph);
void add_type_attribute(Writer& node, const std::string& name, const Type& type);

}  // namespace opcast::proto
