// Takes little-endian fields off the front of untrusted bytes.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "support/error.h"
#include "tensor/tensor.h"

namespace opcast {

class ByteReader {
 public:
  // `when_short` is the message of the FormatError for reading past the end.
  ByteReader(std::string_view bytes, const char* when_short)
      : rest_(bytes), when_short_(when_short) {}

  std::string_view rest() const { return rest_; }

  std::string_view bytes(uint64_t count) {
    if (count > rest_.size()) throw FormatError(when_short_);
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  // An unsigned number of at most 8 bytes.
  uint64_t number(size_t width) {
    const std::string_view digits = bytes(width);
    uint64_t value = 0;
    for (size_t i = width; i-- > 0;) value = value << 8U | static_cast<unsigned char>(digits[i]);
    return value;
  }

 private:
  std::string_view rest_;
  const char* when_short_;
};

// The range must lie within the storage.
inline std::string read_bytes(const Storage& storage, uint64_t offset, uint64_t count) {
  std::string bytes(count, '\0');
  storage.read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

}  // namespace opcast
