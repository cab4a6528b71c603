#include "formats/safetensors.h"

#include <algorithm>
#include <array>
#include <memory>
#include <string_view>
#include <utility>

#include "formats/json.h"
#include "formats/tensor_checks.h"
#include "support/error.h"
#include "tensor/elements.h"

namespace opcast {
namespace {

constexpr uint64_t kLengthBytes = 8;
constexpr uint64_t kLongestHeader = 100'000'000;  // the format's own limit

constexpr auto kDTypes = std::to_array<std::pair<std::string_view, DType>>({
    {"BOOL", DType::Bool},
    {"U8", DType::U8},
    {"I8", DType::I8},
    {"I16", DType::I16},
    {"I32", DType::I32},
    {"I64", DType::I64},
    {"U16", DType::U16},
    {"U32", DType::U32},
    {"U64", DType::U64},
    {"F16", DType::F16},
    {"BF16", DType::BF16},
    {"F32", DType::F32},
    {"F64", DType::F64},
    {"F8_E4M3", DType::F8E4M3},
    {"F8_E5M2", DType::F8E5M2},
    {"C64", DType::C64},
});

// One tensor's bytes, which need not be aligned within the file.
class Stretch final : public Storage {
 public:
  Stretch(StoragePtr file, uint64_t start, uint64_t size)
      : file_(std::move(file)), start_(start), size_(size) {}
  uint64_t size() const override { return size_; }
  void read(uint64_t offset, std::span<std::byte> into) const override {
    file_->read(start_ + offset, into);
  }

 private:
  StoragePtr file_;
  uint64_t start_, size_;
};

std::string text_at(const Storage& file, uint64_t offset, uint64_t size) {
  std::string text(size, '\0');
  file.read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

std::string read_header(const Storage& file) {
  if (file.size() < kLengthBytes) throw FormatError("it is too short to be a safetensors file");
  const std::string start = text_at(file, 0, kLengthBytes);
  if (start == "version ")
    throw FormatError("it is a Git LFS pointer; fetch the weights with `git lfs pull`");
  uint64_t length = 0;
  for (size_t i = kLengthBytes; i-- > 0;) length = length << 8U | static_cast<uint8_t>(start[i]);
  if (length > kLongestHeader)
    throw FormatError("it is not a safetensors file, or its header is past the limit of 100 MB");
  if (length > file.size() - kLengthBytes) throw FormatError("it is cut off inside its header");
  return text_at(file, kLengthBytes, length);
}

Tensor read_entry(Json entry, const StoragePtr& file, uint64_t data_start) {
  const std::string name = printable(entry.key());
  const std::string_view code = entry["dtype"].view();
  const auto* known = std::ranges::find(kDTypes, code, [](const auto& pair) { return pair.first; });
  if (known == kDTypes.end())
    throw FormatError(cat("opcast does not read the dtype ", printable(code), " of ", name));
  const DType dtype = known->second;

  Ints shape;
  for (const Json size : entry["shape"].items()) shape.push_back(size.integer());
  check_rank(shape.size());
  check_shape(shape);
  uint64_t bytes = byte_size(dtype);
  for (const int64_t size : shape) bytes *= static_cast<uint64_t>(size);

  const std::vector<Json> offsets = entry["data_offsets"].items();
  if (offsets.size() != 2) throw FormatError(cat(name, " needs a start and an end"));
  const int64_t start = offsets[0].integer();
  const int64_t end = offsets[1].integer();
  if (start < 0 || end < start || static_cast<uint64_t>(end - start) != bytes)
    throw FormatError(cat("the place of ", name, " does not fit its shape and dtype"));
  if (static_cast<uint64_t>(end) > file->size() - data_start)
    throw FormatError(cat("it ends before ", name, " does, so it was cut off; fetch it again"));
  const auto stretch =
      std::make_shared<Stretch>(file, data_start + static_cast<uint64_t>(start), bytes);
  return {dtype, std::move(shape), stored_elements(dtype, stretch)};
}

}  // namespace

std::map<std::string, Tensor> read_safetensors(const StoragePtr& file, const std::string& label) {
  try {
    std::string header = read_header(*file);
    const uint64_t data_start = kLengthBytes + header.size();
    const JsonDocument document(std::move(header), "its header");
    std::map<std::string, Tensor> tensors;
    uint64_t total = 0;
    for (const Json entry : document.root().members()) {
      if (entry.key() == "__metadata__") continue;
      const auto [place, is_new] =
          tensors.emplace(entry.key(), read_entry(entry, file, data_start));
      if (!is_new) throw FormatError(cat("it has two tensors called ", printable(entry.key())));
      // Otherwise a small file could ask for an output of any size.
      total += place->second.bytes();
      if (total > file->size() - data_start) throw FormatError("its tensors overlap");
    }
    return tensors;
  } catch (const FormatError& error) {
    throw FormatError(cat("cannot read ", printable(label), ": ", error.what()));
  }
}

}  // namespace opcast
