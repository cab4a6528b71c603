#include "write/proto.h"

#include <algorithm>

#include <protozero/varint.hpp>

#include "support/error.h"
#include "tensor/elements.h"
#include "tensor/nibbles.h"

namespace opcast::proto {
namespace {

namespace entry {
constexpr Field kKey = 1, kValue = 2;
}
namespace value_info {
constexpr Field kName = 1, kType = 2;
}
namespace type {
constexpr Field kTensor = 1, kSequence = 4, kOptional = 9;
constexpr Field kElement = 1, kShape = 2;  // within those
constexpr Field kDim = 1, kDimValue = 1, kDimParam = 2;
}  // namespace type
namespace attribute {
constexpr Field kName = 1, kFloat = 2, kInt = 3, kString = 4, kTensor = 5, kGraph = 6, kFloats = 7,
                kInts = 8, kStrings = 9, kTypeProto = 14, kType = 20;

// AttributeProto.type for the field that holds the value.
int type_code(Field field) { return field == kTypeProto ? 13 : static_cast<int>(field) - 1; }
}  // namespace attribute

// protozero drops a nested message that is empty, and here an empty one has a meaning: a scalar's
// shape, or a size that is unknown.
void add_shape(Writer& tensor_type, const Dims& shape) {
  if (shape.empty()) return tensor_type.add_message(type::kShape, "", 0);
  Writer dims(tensor_type, type::kShape);
  for (const Dim& dim : shape) {
    if (dim.is_static()) {
      Writer(dims, type::kDim).add_int64(type::kDimValue, dim.value());
    } else if (std::ranges::any_of(dim.symbols(), is_anonymous)) {
      dims.add_message(type::kDim, "", 0);
    } else {
      const std::string* name = dim.symbol_name();
      Writer(dims, type::kDim).add_string(type::kDimParam, name ? *name : to_string(dim));
    }
  }
}

void add_type(Writer& parent, Field field, const Type& type) {
  Writer message(parent, field);
  if (type.kind == Type::Kind::Tensor) {
    Writer tensor_type(message, type::kTensor);
    tensor_type.add_int32(type::kElement, onnx_code(type.dtype));
    add_shape(tensor_type, type.shape);
  } else {
    Writer holder(message, type.kind == Type::Kind::Sequence ? type::kSequence : type::kOptional);
    add_type(holder, type::kElement, {type.dtype, type.shape});
  }
}

// Returns the field that it wrote.
Field add_attribute_value(Writer& message, const Attribute& value) {
  using Kind = Attribute::Kind;
  switch (value.kind()) {
    case Kind::Int:
      message.add_int64(attribute::kInt, value.as_int());
      return attribute::kInt;
    case Kind::DType:
      message.add_int64(attribute::kInt, onnx_code(value.as_dtype()));
      return attribute::kInt;
    case Kind::Float:
      message.add_float(attribute::kFloat, static_cast<float>(value.as_float()));
      return attribute::kFloat;
    case Kind::String:
      message.add_string(attribute::kString, value.as_string());
      return attribute::kString;
    case Kind::Ints:
      for (const int64_t item : value.as_ints()) message.add_int64(attribute::kInts, item);
      return attribute::kInts;
    case Kind::Dims:
      for (const Dim& item : value.as_dims()) message.add_int64(attribute::kInts, item.value());
      return attribute::kInts;
    case Kind::Floats:
      for (const double item : value.as_floats()) {
        message.add_float(attribute::kFloats, static_cast<float>(item));
      }
      return attribute::kFloats;
    case Kind::Strings:
      for (const auto& item : value.as_strings()) message.add_string(attribute::kStrings, item);
      return attribute::kStrings;
    case Kind::Tensor:
      add_tensor(message, attribute::kTensor, "", value.as_tensor());
      return attribute::kTensor;
  }
  throw InternalError("an attribute has no kind");
}

}  // namespace

std::string field_header(Field field, uint64_t length) {
  std::string bytes;
  protozero::add_varint_to_buffer(
      &bytes, field << 3 | static_cast<Field>(protozero::pbf_wire_type::length_delimited));
  protozero::add_varint_to_buffer(&bytes, length);
  return bytes;
}

std::string tensor_header(std::string_view name, const Tensor& tensor) {
  std::string bytes;
  Writer message(bytes);
  for (const int64_t size : tensor.shape()) message.add_int64(tensor::kDims, size);
  message.add_int32(tensor::kDataType, onnx_code(tensor.dtype()));
  if (!name.empty()) message.add_string(tensor::kName, name.data(), name.size());
  return bytes;
}

void add_entry(Writer& parent, Field field, const std::string& key, const std::string& value) {
  Writer message(parent, field);
  message.add_string(entry::kKey, key);
  message.add_string(entry::kValue, value);
}

std::string raw_data_header(uint64_t bytes) {
  // OpenVINO takes a tensor with raw data of no length for a scalar.
  return bytes == 0 ? std::string() : field_header(tensor::kRawData, bytes);
}

void add_tensor(Writer& parent, Field field, std::string_view name, const Tensor& tensor) {
  const Tensor raw = as_stored(tensor);
  std::string bytes = tensor_header(name, tensor) + raw_data_header(raw.bytes());
  const size_t start = bytes.size();
  bytes.resize(start + raw.bytes());
  raw.read(0, raw.numel(), reinterpret_cast<std::byte*>(bytes.data() + start));
  tensor.elements().verify();
  parent.add_message(field, bytes);
}

void add_value_info(Writer& graph, Field field, const std::string& name, const Type& type) {
  Writer message(graph, field);
  message.add_string(value_info::kName, name);
  add_type(message, value_info::kType, type);
}

void add_attribute(Writer& node, const std::string& name, const Attribute& attribute) {
  Writer message(node, node::kAttribute);
  message.add_string(attribute::kName, name);
  const Field field = add_attribute_value(message, attribute);
  message.add_enum(attribute::kType, attribute::type_code(field));
}

void add_graph_attribute(Writer& node, const std::string& name, const std::string& graph) {
  Writer message(node, node::kAttribute);
  message.add_string(attribute::kName, name);
  message.add_message(attribute::kGraph, graph);
  message.add_enum(attribute::kType, attribute::type_code(attribute::kGraph));
}

void add_type_attribute(Writer& node, const std::string& name, const Type& type) {
  Writer message(node, node::kAttribute);
  message.add_string(attribute::kName, name);
  add_type(message, attribute::kTypeProto, type);
  message.add_enum(attribute::kType, attribute::type_code(attribute::kTypeProto));
}

}  // namespace opcast::proto
