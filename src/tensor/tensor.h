// Constant tensors. A weight is a recipe for its bytes, and is read only when someone asks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "tensor/dtype.h"

namespace opcast {

using Ints = std::vector<int64_t>;
using Floats = std::vector<double>;

// Bytes that live elsewhere: a record of an archive, or a live tensor. Safe to read from threads.
class Storage {
 public:
  virtual ~Storage() = default;
  virtual uint64_t size() const = 0;
  virtual void read(uint64_t offset, std::span<std::byte> into) const = 0;
  // The bytes, if they are in memory already; else null.
  virtual const std::byte* memory() const { return nullptr; }
  // Throws FormatError if the bytes are damaged. Free once all of them have been read in order.
  virtual void verify() const {}
};
using StoragePtr = std::shared_ptr<const Storage>;

// Memory that `owner` keeps alive.
StoragePtr borrow_memory(const void* data, uint64_t size, std::shared_ptr<const void> owner);

class Elements;

// Immutable and cheap to copy. The transforms are lazy and never read the data.
class Tensor {
 public:
  Tensor() = default;

  // Offset and strides count elements. Throws FormatError if they reach outside the storage.
  static Tensor view(DType dtype, Ints shape, StoragePtr storage, int64_t offset, Ints strides);
  static Tensor from_bytes(DType dtype, Ints shape, std::vector<std::byte> bytes);
  // The values are converted to `dtype` as a PyTorch cast would.
  static Tensor from_ints(DType dtype, Ints shape, const Ints& values);
  static Tensor from_floats(DType dtype, Ints shape, const Floats& values);
  // Joins along `axis`.
  static Tensor concatenated(const std::vector<Tensor>& parts, int64_t axis);

  DType dtype() const { return dtype_; }
  const Ints& shape() const { return shape_; }
  int64_t rank() const { return static_cast<int64_t>(shape_.size()); }
  int64_t numel() const;
  uint64_t bytes() const { return static_cast<uint64_t>(numel()) * byte_size(dtype_); }

  // Copies `count` elements, from the `first` in row-major order.
  void read(int64_t first, int64_t count, std::byte* into) const;
  // All elements, converted. For tensors known to be small.
  Ints ints() const;
  Floats floats() const;

  Tensor reshaped(Ints shape) const;
  Tensor permuted(const Ints& order) const;
  Tensor sliced(int64_t axis, int64_t start, int64_t count, int64_t step = 1) const;
  Tensor expanded(Ints shape) const;
  Tensor cast(DType dtype) const;
  // Floats only: times `factors`, of which there is one, or one for each position along `axis`.
  Tensor scaled(Floats factors, int64_t axis) const;

  // Equal contents for small tensors; for large ones, the same recipe on the same storage.
  bool same_as(const Tensor& other) const;
  size_t hash() const;

  // For the writer; see tensor/elements.h.
  const Elements& elements() const { return *elements_; }
  const std::shared_ptr<const Elements>& shared_elements() const { return elements_; }
  Tensor(DType dtype, Ints shape, std::shared_ptr<const Elements> elements);

 private:
  DType dtype_ = DType::F32;
  Ints shape_;
  std::shared_ptr<const Elements> elements_;
};

}  // namespace opcast
