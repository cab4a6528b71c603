#include "tensor/nibbles.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "support/error.h"
#include "tensor/elements.h"

namespace opcast {
namespace {

class Packed final : public Elements {
 public:
  Packed(ElementsPtr source, int64_t count)
      : Elements(DType::U8, {std::move(source)}), count_(count) {}

  void read(int64_t first, int64_t count, std::byte* into) const override {
    if (count == 0) return;
    const auto wide = std::make_unique_for_overwrite<std::byte[]>(static_cast<size_t>(2 * count));
    wide[2 * count - 1] = {};  // An odd number of elements leaves it out.
    sources().front()->read(2 * first, std::min(2 * count, count_ - 2 * first), wide.get());
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
      uint64_t eight = 0;
      std::memcpy(&eight, wide.get() + 2 * i, 8);
      eight &= 0x0f0f0f0f0f0f0f0f;
      eight = (eight | eight >> 4) & 0x00ff00ff00ff00ff;
      eight = (eight | eight >> 8) & 0x0000ffff0000ffff;
      eight |= eight >> 16;
      std::memcpy(into + i, &eight, 4);
    }
    for (const std::byte* pair = wide.get() + 2 * i; i < count; ++i, pair += 2) {
      into[i] = (pair[0] & std::byte{0x0f}) | pair[1] << 4;
    }
  }

 private:
  bool same_step(const Elements& other) const override {
    return count_ == static_cast<const Packed&>(other).count_;
  }

  int64_t count_;
};

class Unpacked final : public Elements {
 public:
  Unpacked(ElementsPtr bytes, DType dtype) : Elements(dtype, {std::move(bytes)}) {}

  void read(int64_t first, int64_t count, std::byte* into) const override {
    const int64_t skipped = first % 2;
    std::vector<std::byte> bytes(static_cast<size_t>(skipped + count + 1) / 2);
    sources().front()->read(first / 2, std::ssize(bytes), bytes.data());
    const DType type = dtype();
    for (int64_t i = 0; i < count; ++i) {
      const auto place = static_cast<size_t>(skipped + i);
      into[i] = from_nibble(type, bytes[place / 2] >> (4 * (place % 2)));
    }
  }

 private:
  bool same_step(const Elements&) const override { return true; }
};

}  // namespace

uint64_t stored_bytes(const Tensor& tensor) {
  return is_4bit(tensor.dtype()) ? (tensor.bytes() + 1) / 2 : tensor.bytes();
}

Tensor as_stored(const Tensor& tensor) {
  if (!is_4bit(tensor.dtype())) return tensor;
  const Ints shape = {static_cast<int64_t>(stored_bytes(tensor))};
  const Elements& elements = tensor.elements();
  if (tensor.numel() % 2 == 0 && dynamic_cast<const Unpacked*>(&elements) != nullptr) {
    return {DType::U8, shape, elements.sources().front()};
  }
  return {DType::U8, shape, std::make_shared<Packed>(tensor.shared_elements(), tensor.numel())};
}

Tensor unpacked_nibbles(const Tensor& bytes, DType dtype, Ints shape) {
  check_invariant(is_4bit(dtype) && bytes.dtype() == DType::U8, "only bytes unpack to 4 bits");
  // Expanding checks the shape, so that counting its elements cannot overflow.
  const int64_t count = Tensor::from_ints(DType::U8, {}, {0}).expanded(shape).numel();
  require((count + 1) / 2 == bytes.numel(), "a constant's bytes do not fill its shape");
  return {dtype, std::move(shape), std::make_shared<Unpacked>(bytes.shared_elements(), dtype)};
}

}  // namespace opcast
