#include "frontends/onnx/read_tensor.h"

#include <cstring>

#include "formats/archive.h"
#include "formats/byte_reader.h"
#include "formats/limits.h"
#include "formats/tensor_checks.h"
#include "support/scan.h"
#include "support/work_limit.h"
#include "tensor/nibbles.h"
#include "tensor/strided.h"

namespace opcast::onnx {
namespace {

enum TensorField : uint8_t {
  kDims = 1,
  kDataType = 2,
  kFloatData = 4,
  kInt32Data = 5,
  kInt64Data = 7,
  kName = 8,
  kRawData = 9,
  kDoubleData = 10,
  kUint64Data = 11,
  kExternalData = 13,
  kDataLocation = 14,
};

// Passes read small constants many times, so those are kept in memory.
constexpr uint64_t kSmallBytes = 1024;

// The places where a TensorProto can have its elements.
class TensorData {
 public:
  void take(const Message& field) {
    switch (field.field()) {
      case kRawData:
        stored_ = field.bytes();
        break;
      case kFloatData:
      case kDoubleData:
        take_floats(field);
        break;
      case kInt32Data:
      case kInt64Data:
      case kUint64Data:
        field.append_to(integers_);
        break;
      case kExternalData:
        take_entry(field.message());
        break;
      case kDataLocation:
        is_external_ = field.integer() == 1;
        break;
      default:
        break;
    }
  }

  // `width` is that of one element, in bytes.
  StoragePtr bytes(uint64_t size, size_t width, DataFiles& files) {
    if (is_external_) {
      // Some writers give a length of 0 for "all that is needed".
      const uint64_t length = number("length");
      return files.range(entries_["location"], number("offset"), length == 0 ? size : length);
    }
    if (stored_ && (stored_->size() > 0 || integers_.empty())) return stored_;
    for (const int64_t integer : integers_) {
      listed_.append(reinterpret_cast<const char*>(&integer), width);
    }
    return own_bytes(std::move(listed_));
  }

 private:
  // One packed run of floats is the same bytes as raw data, and can stay in the file.
  void take_floats(const Message& field) {
    if (field.is_packed() && !stored_ && listed_.empty()) {
      stored_ = field.bytes();
      return;
    }
    if (stored_) listed_ = read_bytes(*stored_, 0, stored_->size());
    stored_ = nullptr;
    field.append_bytes_to(listed_);
  }

  void take_entry(Message entry) {
    std::string key;
    std::string value;
    while (entry.next()) (entry.field() == 1 ? key : value) = entry.text();
    entries_[key] = value;
  }

  uint64_t number(const std::string& key) {
    const std::string& text = entries_[key];
    const std::optional<uint64_t> value = text.empty() ? 0 : parse_number<uint64_t>(text);
    if (!value) throw FormatError(cat("the ", key, " of a weight's data is not a number"));
    return *value;
  }

  StoragePtr stored_;
  std::string listed_;
  Ints integers_;
  bool is_external_ = false;
  std::map<std::string, std::string> entries_;
};

int64_t element_count(const Ints& shape) {
  check_shape(shape);
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

}  // namespace

std::optional<DType> element_type(int64_t code) {
  const std::optional<DType> dtype = dtype_from_onnx_code(code);
  return dtype && (is_complex(*dtype) || is_quantized(*dtype)) ? std::nullopt : dtype;
}

std::string element_type_name(int64_t code) {
  static const std::map<int64_t, const char*> kNames = {
      {8, "string"}, {14, "complex64"}, {15, "complex128"},  {24, "float8_e8m0"},
      {25, "uint2"}, {26, "int2"},      {27, "float6_e2m3"}, {28, "float6_e3m2"}};
  const auto name = kNames.find(code);
  return name != kNames.end() ? name->second : cat("element type ", code);
}

Weight read_tensor(Message message, DataFiles& files) {
  Weight weight;
  Ints shape;
  int64_t code = 0;
  TensorData data;
  while (message.next()) {
    if (message.field() == kDims) message.append_to(shape);
    if (message.field() == kDataType) code = message.integer();
    if (message.field() == kName) weight.name = message.text();
    data.take(message);
  }
  const std::string shown = cat("the tensor '", printable(weight.name), "'");
  if (code <= 0) throw FormatError(cat(shown, " has no element type"));
  const std::optional<DType> dtype = element_type(code);
  if (!dtype) {
    weight.unsupported = element_type_name(code);
    return weight;
  }
  const int64_t count = element_count(shape);
  const size_t width = byte_size(*dtype);
  const uint64_t size = is_4bit(*dtype) ? (count + 1) / 2 : count * width;
  StoragePtr bytes = data.bytes(size, width, files);
  if (bytes->size() != size) {
    throw FormatError(
        cat(shown, " has ", bytes->size(), " bytes, and ", *dtype, shape, " needs ", size));
  }
  if (size <= kSmallBytes) bytes = own_bytes(read_bytes(*bytes, 0, size));
  if (is_4bit(*dtype)) {
    const Tensor packed = Tensor::view(DType::U8, {static_cast<int64_t>(size)}, bytes, 0, {1});
    weight.tensor = unpacked_nibbles(packed, *dtype, shape);
  } else {
    weight.tensor = Tensor::view(*dtype, shape, bytes, 0, row_major_strides(shape));
  }
  return weight;
}

Weight read_sparse_tensor(Message message, DataFiles& files, uint64_t& dense_bytes) {
  std::optional<Weight> values;
  std::optional<Weight> indices;
  Ints shape;
  while (message.next()) {
    if (message.field() == 1) values = read_tensor(message.message(), files);
    if (message.field() == 2) indices = read_tensor(message.message(), files);
    if (message.field() == 3) message.append_to(shape);
  }
  if (!values || !indices || !indices->unsupported.empty()) {
    throw FormatError("a sparse tensor lacks its values or its indices");
  }
  if (!values->unsupported.empty()) return *values;
  const Tensor& given = values->tensor;
  const size_t width = byte_size(given.dtype());
  const int64_t count = element_count(shape);
  constexpr uint64_t kLimit = work_limit(limits::kExpansion);
  dense_bytes += count * width;
  if (dense_bytes > kLimit) {
    throw FormatError(cat("its sparse tensors are past the limit of ", kLimit, " bytes in all"));
  }
  // The indices are either positions in the flattened tensor, or a row of coordinates for each.
  const Ints sizes = indices->tensor.rank() == 2 ? shape : Ints{count};
  const Ints places = indices->tensor.ints();
  if (places.size() != given.numel() * sizes.size()) {
    throw FormatError("a sparse tensor does not have one index for each value");
  }
  std::vector<std::byte> dense(count * width);
  for (int64_t i = 0; i < given.numel(); ++i) {
    int64_t position = 0;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      const int64_t place = places[i * sizes.size() + axis];
      if (place < 0 || place >= sizes[axis])
        throw FormatError("an index of a sparse tensor is out of range");
      position = position * sizes[axis] + place;
    }
    given.read(i, 1, dense.data() + position * width);
  }
  return {values->name, Tensor::from_bytes(given.dtype(), shape, std::move(dense))};
}

}  // namespace opcast::onnx
