// A storage that is not in memory, like an archive's record, and that notes how it is read.
#pragma once

#include <atomic>
#include <cstring>

#include "support/error.h"
#include "tensor/strided.h"

namespace opcast {

// Holds the int32 numbers 0, 1, 2 and so on.
struct CountingStorage final : Storage {
  explicit CountingStorage(uint64_t count) : count(count) {}

  uint64_t size() const override { return count * 4; }
  void read(uint64_t offset, std::span<std::byte> into) const override {
    check_invariant(offset + into.size() <= size(), "a read past the end");
    if (bytes_read.fetch_add(into.size()) != offset) in_order = false;
    for (size_t i = 0; i < into.size(); i += 4) {
      const auto number = static_cast<int32_t>((offset + i) / 4);
      std::memcpy(into.data() + i, &number, 4);
    }
  }
  void verify() const override {
    if (is_damaged) throw FormatError("damaged");
  }

  uint64_t count;
  bool is_damaged = false;
  mutable std::atomic<uint64_t> bytes_read = 0;
  mutable std::atomic<bool> in_order = true;
};

inline Tensor counting_tensor(const Ints& shape, StoragePtr storage) {
  return Tensor::view(DType::I32, shape, std::move(storage), 0, row_major_strides(shape));
}

}  // namespace opcast
