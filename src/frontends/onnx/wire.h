// Reads protobuf from a file through a small window, so that skipping a weight costs nothing.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tensor/tensor.h"

namespace opcast::onnx {

// A range of a storage. It must lie inside.
StoragePtr part_of(StoragePtr whole, uint64_t offset, uint64_t size);

class WireFile {
 public:
  explicit WireFile(StoragePtr bytes) : bytes_(std::move(bytes)) {}

  const StoragePtr& bytes() const { return bytes_; }
  // Valid until the next call. The range must lie inside the file.
  std::string_view view(uint64_t offset, uint64_t count);
  void count_field();

 private:
  StoragePtr bytes_;
  std::string window_;
  uint64_t window_start_ = 0;
  int64_t fields_ = 0;
};

// The fields of one message, in turn. Each accessor throws FormatError if the field has another
// wire type, and a field that nobody asks about is skipped.
class Message {
 public:
  explicit Message(WireFile& file) : Message(file, 0, file.bytes()->size()) {}

  bool next();
  uint64_t field() const { return field_; }

  int64_t integer() const;
  double real() const;  // of 32 bits
  std::string text() const;
  Message message() const;
  // The field's bytes, which are not read now. A number of fixed width counts as its bytes.
  StoragePtr bytes() const;
  bool is_packed() const { return wire_type_ == kDelimited; }

  // A repeated field may come packed or one element at a time.
  void append_to(Ints& integers) const;
  void append_to(Floats& reals) const;
  void append_bytes_to(std::string& bytes) const;

 private:
  enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

  Message(WireFile& file, uint64_t start, uint64_t end) : file_(&file), next_(start), end_(end) {}
  uint64_t take_varint();
  void expect(bool has_right_type) const;

  WireFile* file_;
  uint64_t next_, end_;
  uint64_t field_ = 0, wire_type_ = 0;
  uint64_t value_ = 0;  // of a varint
  uint64_t start_ = 0;  // of any other field, which ends at `next_`
};

}  // namespace opcast::onnx
