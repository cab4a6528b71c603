#include "frontends/onnx/wire.h"

#include <algorithm>
#include <cstring>

#include <protozero/exception.hpp>
#include <protozero/varint.hpp>

#include "formats/byte_reader.h"
#include "formats/limits.h"
#include "frontends/onnx/model.h"
#include "support/interrupt.h"

namespace opcast::onnx {
namespace {

class Part final : public Storage {
 public:
  Part(StoragePtr whole, uint64_t offset, uint64_t size)
      : whole_(std::move(whole)), offset_(offset), size_(size) {}

  uint64_t size() const override { return size_; }
  void read(uint64_t offset, std::span<std::byte> into) const override {
    whole_->read(offset_ + offset, into);
  }

 private:
  StoragePtr whole_;
  uint64_t offset_, size_;
};

[[noreturn]] void damaged(uint64_t offset, const char* cause) {
  throw FormatError(cat("it is damaged: near byte ", offset, ", ", cause));
}

[[noreturn]] void cut_short(uint64_t size) {
  throw FormatError(cat("it is truncated: it ends after ", size,
                        " bytes, in the middle of a field. Copy or download it again"));
}

}  // namespace

StoragePtr part_of(StoragePtr whole, uint64_t offset, uint64_t size) {
  return std::make_shared<Part>(std::move(whole), offset, size);
}

std::string_view WireFile::view(uint64_t offset, uint64_t count) {
  constexpr uint64_t kWindowBytes = 1 << 14;
  if (count > limits::kTextBytes) {
    throw FormatError(cat("a field is past the limit of ", limits::kTextBytes, " bytes"));
  }
  if (offset < window_start_ || offset + count > window_start_ + window_.size()) {
    const uint64_t size = std::max(count, std::min(kWindowBytes, bytes_->size() - offset));
    window_ = read_bytes(*bytes_, offset, size);
    window_start_ = offset;
    poll_interrupt();
  }
  return std::string_view(window_).substr(offset - window_start_, count);
}

void WireFile::count_field() {
  if (++fields_ > kMostFields)
    throw FormatError(cat("it is past the limit of ", kMostFields, " fields"));
}

uint64_t Message::take_varint() {
  const std::string_view bytes =
      file_->view(next_, std::min<uint64_t>(end_ - next_, protozero::max_varint_length));
  const char* position = bytes.data();
  try {
    const uint64_t value = protozero::decode_varint(&position, position + bytes.size());
    next_ += static_cast<uint64_t>(position - bytes.data());
    return value;
  } catch (const protozero::exception&) {
    if (next_ + bytes.size() == file_->bytes()->size()) cut_short(end_);
    damaged(next_, "a number does not end");
  }
}

bool Message::next() {
  if (next_ == end_) return false;
  file_->count_field();
  const uint64_t key = take_varint();
  field_ = key >> 3U;
  wire_type_ = key & 7U;
  if (field_ == 0) damaged(next_, "a field has no number");
  uint64_t length = 0;
  switch (wire_type_) {
    case kVarint:
      value_ = take_varint();
      break;
    case kFixed64:
    case kFixed32:
      length = wire_type_ == kFixed64 ? 8 : 4;
      break;
    case kDelimited:
      length = take_varint();
      break;
    default:
      damaged(next_, "a field is of no known kind");
  }
  if (length > end_ - next_) {
    if (end_ == file_->bytes()->size()) cut_short(end_);
    damaged(next_, "a field is longer than the message that holds it");
  }
  start_ = next_;
  next_ += length;
  return true;
}

void Message::expect(bool has_right_type) const {
  if (!has_right_type) damaged(start_, "a field is not of the kind that ONNX gives it");
}

int64_t Message::integer() const {
  expect(wire_type_ == kVarint);
  return static_cast<int64_t>(value_);
}

double Message::real() const {
  expect(wire_type_ == kFixed32);
  Floats one;
  append_to(one);
  return one.front();
}

std::string Message::text() const {
  expect(is_packed());
  return std::string(file_->view(start_, next_ - start_));
}

Message Message::message() const {
  expect(is_packed());
  return {*file_, start_, next_};
}

StoragePtr Message::bytes() const {
  expect(wire_type_ != kVarint);
  return part_of(file_->bytes(), start_, next_ - start_);
}

void Message::append_to(Ints& integers) const {
  if (!is_packed()) return integers.push_back(integer());
  for (Message run = message(); run.next_ != run.end_;) {
    if (integers.size() * sizeof(int64_t) > limits::kTextBytes) {
      throw FormatError("a list of integers is past the limit; store it as raw_data");
    }
    integers.push_back(static_cast<int64_t>(run.take_varint()));
  }
}

void Message::append_to(Floats& reals) const {
  expect(wire_type_ != kVarint && (next_ - start_) % sizeof(float) == 0);
  for (uint64_t offset = start_; offset < next_; offset += sizeof(float)) {
    float number = 0;
    std::memcpy(&number, file_->view(offset, sizeof number).data(), sizeof number);
    reals.push_back(number);
  }
}

void Message::append_bytes_to(std::string& bytes) const {
  expect(wire_type_ != kVarint);
  bytes += file_->view(start_, next_ - start_);
}

}  // namespace opcast::onnx
