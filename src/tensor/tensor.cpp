#include "tensor/tensor.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "support/error.h"
#include "tensor/convert.h"
#include "tensor/elements.h"
#include "tensor/strided.h"

namespace opcast {
namespace {

// Far past any real tensor, and low enough that sums and byte counts cannot overflow.
constexpr int64_t kMostElements = int64_t{1} << 40;
// Of a tensor that is read into memory whole.
constexpr int64_t kMostLoadedElements = int64_t{1} << 26;

class Memory final : public Storage {
 public:
  Memory(const void* data, uint64_t size, std::shared_ptr<const void> owner)
      : data_(static_cast<const std::byte*>(data)), size_(size), owner_(std::move(owner)) {}

  uint64_t size() const override { return size_; }
  void read(uint64_t offset, std::span<std::byte> into) const override {
    check_invariant(offset <= size_ && into.size() <= size_ - offset, "a read past a storage");
    std::copy_n(data_ + offset, into.size(), into.data());
  }
  const std::byte* memory() const override { return data_; }

 private:
  const std::byte* data_;
  uint64_t size_;
  std::shared_ptr<const void> owner_;
};

// Nothing if a size is negative or the sizes other than zero multiply past the limit.
std::optional<int64_t> count_elements(const Ints& shape) {
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    empty = empty || size == 0;
    if (size < 0 || size > kMostElements / count) return std::nullopt;
    count *= std::max<int64_t>(size, 1);
  }
  return empty ? 0 : count;
}

int64_t required_count(const Ints& shape) {
  const std::optional<int64_t> count = count_elements(shape);
  if (!count) decline(cat("a constant cannot have the shape ", shape));
  return *count;
}

// Whether every element of a view that is not empty lies among the first `available`.
bool lies_within(const Ints& shape, int64_t offset, const Ints& strides, int64_t available) {
  if (offset < 0 || offset >= available) return false;
  int64_t room_below = offset;
  int64_t room_above = available - 1 - offset;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    int64_t& room = strides[i] < 0 ? room_below : room_above;
    const int64_t longest = room / (shape[i] - 1);
    if (strides[i] > longest || strides[i] < -longest) return false;
    room -= std::max(strides[i], -strides[i]) * (shape[i] - 1);
  }
  return true;
}

size_t checked_axis(int64_t axis, int64_t rank) {
  require(axis >= -rank && axis < rank, "an axis is out of range");
  return static_cast<size_t>(axis < 0 ? axis + rank : axis);
}

Tensor from_view(const View& view) {
  required_count(view.shape);
  return {view.source->dtype(), view.shape, viewed_elements(view)};
}

Tensor from_numbers(DType dtype, Ints shape, DType given, const void* numbers, size_t count) {
  require(required_count(shape) == static_cast<int64_t>(count),
          "a constant's values do not fill its shape");
  std::vector<std::byte> bytes(count * byte_size(dtype));
  convert_elements(given, static_cast<const std::byte*>(numbers), dtype, bytes.data(),
                   static_cast<int64_t>(count));
  return Tensor::from_bytes(dtype, std::move(shape), std::move(bytes));
}

// What is computed from these bytes never reaches the writer's check, so they are checked here.
std::string verified_bytes(const Tensor& tensor) {
  require(tensor.numel() <= kMostLoadedElements, "a constant is too large to compute with");
  std::string bytes(tensor.bytes(), '\0');
  if (bytes.empty()) return bytes;
  tensor.read(0, tensor.numel(), reinterpret_cast<std::byte*>(bytes.data()));
  tensor.elements().verify();
  return bytes;
}

// Layers compute equal masks and tables, which are worth finding even at some size.
bool is_compared_by_contents(const Tensor& tensor) {
  return tensor.bytes() <= 4096 || (tensor.bytes() <= 2 << 20 && tensor.elements().is_computed());
}

template <typename Number>
std::vector<Number> numbers_of(const Tensor& tensor, DType dtype) {
  const std::string bytes = verified_bytes(tensor);
  std::vector<Number> numbers(static_cast<size_t>(tensor.numel()));
  convert_elements(tensor.dtype(), reinterpret_cast<const std::byte*>(bytes.data()), dtype,
                   reinterpret_cast<std::byte*>(numbers.data()), tensor.numel());
  return numbers;
}

}  // namespace

StoragePtr borrow_memory(const void* data, uint64_t size, std::shared_ptr<const void> owner) {
  return std::make_shared<Memory>(data, size, std::move(owner));
}

Tensor::Tensor(DType dtype, Ints shape, std::shared_ptr<const Elements> elements)
    : dtype_(dtype), shape_(std::move(shape)), elements_(std::move(elements)) {}

Tensor Tensor::view(DType dtype, Ints shape, StoragePtr storage, int64_t offset, Ints strides) {
  const std::optional<int64_t> count = count_elements(shape);
  if (!count) {
    throw FormatError(cat("a tensor's shape ", shape, " is negative or past 2^40 elements"));
  }
  if (strides.size() != shape.size()) {
    throw FormatError(cat("a tensor of shape ", shape, " has the strides ", strides));
  }
  if (*count == 0) return from_bytes(dtype, std::move(shape), {});
  const auto available =
      static_cast<int64_t>(std::min<uint64_t>(storage->size() / byte_size(dtype), kMostElements));
  if (!lies_within(shape, offset, strides, available)) {
    throw FormatError(cat("a tensor of shape ", shape, ", strides ", strides, " and offset ",
                          offset, " reaches outside its storage of ", available, " elements"));
  }
  return from_view(
      {stored_elements(dtype, std::move(storage)), offset, std::move(shape), std::move(strides)});
}

Tensor Tensor::from_bytes(DType dtype, Ints shape, std::vector<std::byte> bytes) {
  require(static_cast<uint64_t>(required_count(shape)) * byte_size(dtype) == bytes.size(),
          "a constant's bytes do not fill its shape");
  const auto owner = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  return {dtype, std::move(shape),
          stored_elements(dtype, borrow_memory(owner->data(), owner->size(), owner), true)};
}

Tensor Tensor::from_ints(DType dtype, Ints shape, const Ints& values) {
  return from_numbers(dtype, std::move(shape), DType::I64, values.data(), values.size());
}

Tensor Tensor::from_floats(DType dtype, Ints shape, const Floats& values) {
  return from_numbers(dtype, std::move(shape), DType::F64, values.data(), values.size());
}

Tensor Tensor::concatenated(const std::vector<Tensor>& parts, int64_t axis) {
  require(!parts.empty(), "there is nothing to concatenate");
  const Tensor& first = parts.front();
  const size_t along = checked_axis(axis, first.rank());
  Ints shape = first.shape_;
  int64_t total = 0;
  std::vector<ElementsPtr> sources;
  Ints runs;
  for (const Tensor& part : parts) {
    require(part.rank() == first.rank(), "the parts of a concatenation differ in rank");
    shape[along] = part.shape_[along];
    require(part.dtype_ == first.dtype_ && part.shape_ == shape,
            "the parts of a concatenation differ in dtype or shape");
    total += shape[along];
    if (part.numel() == 0) continue;
    sources.push_back(part.elements_);
    runs.push_back(shape[along] * row_major_strides(shape)[along]);
  }
  shape[along] = total;
  if (required_count(shape) == 0) return from_bytes(first.dtype_, std::move(shape), {});
  if (sources.size() == 1) return {first.dtype_, std::move(shape), sources.front()};
  return {first.dtype_, std::move(shape), joined_elements(std::move(sources), std::move(runs))};
}

int64_t Tensor::numel() const {
  int64_t count = 1;
  for (const int64_t size : shape_) count *= size;
  return count;
}

void Tensor::read(int64_t first, int64_t count, std::byte* into) const {
  check_invariant(first >= 0 && count >= 0 && count <= numel() - first, "a read past a tensor");
  if (count > 0) elements_->read(first, count, into);
}

Ints Tensor::ints() const { return numbers_of<int64_t>(*this, DType::I64); }

Floats Tensor::floats() const { return numbers_of<double>(*this, DType::F64); }

Tensor Tensor::reshaped(Ints shape) const {
  require(required_count(shape) == numel(), "a reshape changes the number of elements");
  return {dtype_, std::move(shape), elements_};
}

Tensor Tensor::permuted(const Ints& order) const {
  require(order.size() == shape_.size(), "a permutation has the wrong length");
  const View before = view_of(elements_, shape_);
  View after = before;
  std::vector<bool> taken(order.size());
  for (size_t i = 0; i < order.size(); ++i) {
    const size_t axis = checked_axis(order[i], rank());
    require(!taken[axis], "a permutation repeats an axis");
    taken[axis] = true;
    after.shape[i] = before.shape[axis];
    after.strides[i] = before.strides[axis];
  }
  return from_view(after);
}

Tensor Tensor::sliced(int64_t axis, int64_t start, int64_t count, int64_t step) const {
  const size_t along = checked_axis(axis, rank());
  require(count == 0 || (count > 0 && lies_within({count}, start, {step}, shape_[along])),
          "a slice reaches outside its tensor");
  View view = view_of(elements_, shape_);
  view.shape[along] = count;
  if (count > 0) view.offset += start * view.strides[along];
  if (count > 1) view.strides[along] *= step;
  return from_view(view);
}

Tensor Tensor::expanded(Ints shape) const {
  require(shape.size() >= shape_.size(), "a tensor cannot expand to a lower rank");
  Ints padded = shape_;
  padded.insert(padded.begin(), shape.size() - shape_.size(), 1);
  View view = view_of(elements_, padded);
  for (size_t i = 0; i < shape.size(); ++i) {
    if (padded[i] == shape[i]) continue;
    require(padded[i] == 1, "only an axis of size 1 can expand");
    view.strides[i] = 0;
  }
  view.shape = std::move(shape);
  return from_view(view);
}

Tensor Tensor::cast(DType dtype) const {
  // The cast goes beneath a view, so that the order of casting and moving leaves no trace.
  View view = view_of(elements_, shape_);
  view.source = cast_elements(view.source, dtype);
  return from_view(view);
}

Tensor Tensor::scaled(Floats factors, int64_t axis) const {
  require(is_float(dtype_), "only floats can be scaled");
  if (numel() == 0) return *this;
  int64_t run = numel();
  if (factors.size() != 1) {
    const size_t along = checked_axis(axis, rank());
    require(static_cast<int64_t>(factors.size()) == shape_[along], "factors do not fit their axis");
    run = row_major_strides(shape_)[along];
  }
  return {dtype_, shape_, scaled_elements(elements_, std::move(factors), run)};
}

bool Tensor::same_as(const Tensor& other) const {
  if (dtype_ != other.dtype_ || shape_ != other.shape_) return false;
  if (!elements_ || !other.elements_) return elements_ == other.elements_;
  if (elements_->same_recipe(*other.elements_)) return true;
  return is_compared_by_contents(*this) && is_compared_by_contents(other) &&
         verified_bytes(*this) == verified_bytes(other);
}

size_t Tensor::hash() const {
  auto hash = static_cast<size_t>(dtype_);
  for (const int64_t size : shape_) hash = mix_hash(hash, static_cast<size_t>(size));
  if (!elements_) return hash;
  if (!is_compared_by_contents(*this)) return mix_hash(hash, elements_->recipe_hash());
  return mix_hash(hash, std::hash<std::string>()(verified_bytes(*this)));
}

}  // namespace opcast
