#include "precision/quantised_matrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <mutex>
#include <utility>

#include "support/diagnostics.h"
#include "support/interrupt.h"
#include "tensor/convert.h"
#include "tensor/elements.h"

namespace opcast {
namespace {

// A band stays in the processor's cache from the read, through the search, to the rounding.
constexpr int64_t kBandElements = int64_t{1} << 14;
// The widest kernel takes this many blocks at once.
constexpr int64_t kBlocksAtOnce = 16;
// A transposed weight is read in slabs, since each band of it is spread over the whole storage.
constexpr int64_t kSlabElements = int64_t{1} << 22;

int64_t ceil_divide(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace

class QuantisedMatrix::Work {
 public:
  Work(const Tensor& matrix, Rounding asked, std::shared_ptr<WeightError> error)
      : source(matrix.cast(DType::F32)),
        rounding(std::move(asked)),
        rows(matrix.shape()[0]),
        columns(matrix.shape()[1]),
        block_size(rounding.block_size != 0 ? rounding.block_size : columns),
        blocks(ceil_divide(columns, block_size)),
        width(blocks * block_size),
        band_rows_(ceil_divide(kBandElements, width * kBlocksAtOnce) * kBlocksAtOnce),
        factors_(rounding.factors.begin(), rounding.factors.end()),
        error_(std::move(error)),
        bands_(static_cast<size_t>(ceil_divide(rows, band_rows_))) {}

  void read_integers(int64_t first, int64_t count, int offset, std::byte* into) {
    const std::lock_guard lock(mutex_);
    std::vector<uint8_t> partial;
    for_each_band(first, count, width, [&](int64_t index, int64_t skipped, int64_t length) {
      const Blocks loaded = load(index, count);
      const Band& band = searched(index, loaded);
      const bool is_whole = length == loaded.count * loaded.length;
      if (!is_whole) partial.resize(static_cast<size_t>(loaded.count * loaded.length));
      fastest_kernels().round(loaded, rounding.grid, band.scales.data(), band.zero_points.data(),
                              offset, is_whole ? reinterpret_cast<uint8_t*>(into) : partial.data());
      if (!is_whole) std::memcpy(into, partial.data() + skipped, static_cast<size_t>(length));
      into += length;
    });
    finish_read(count);
  }

  void read_scales(int64_t first, int64_t count, std::byte* into) {
    const std::lock_guard lock(mutex_);
    const DType dtype = rounding.grid.scale_dtype;
    for_each_band(first, count, blocks, [&](int64_t index, int64_t skipped, int64_t length) {
      const float* scales = searched(index, count * block_size).scales.data() + skipped;
      convert_elements(DType::F32, reinterpret_cast<const std::byte*>(scales), dtype, into, length);
      into += static_cast<size_t>(length) * byte_size(dtype);
    });
    finish_read(count);
  }

  void read_zero_points(int64_t first, int64_t count, int64_t row_length, std::byte* into) {
    const std::lock_guard lock(mutex_);
    for_each_band(first, count, row_length, [&](int64_t index, int64_t skipped, int64_t length) {
      const uint8_t* zero_points = searched(index, count * block_size).zero_points.data();
      if (row_length == blocks) {
        into = std::copy_n(reinterpret_cast<const std::byte*>(zero_points) + skipped, length, into);
        return;
      }
      for (int64_t i = skipped; i < skipped + length; ++i) {
        const int64_t block = i % row_length;
        *into++ =
            block < blocks ? std::byte{zero_points[i / row_length * blocks + block]} : std::byte{0};
      }
    });
    finish_read(count);
  }

  void release() {
    const std::lock_guard lock(mutex_);
    for (Band& band : bands_) band = {.is_counted = band.is_counted};
    drop_buffers();
  }

  const Tensor source;
  const Rounding rounding;
  const int64_t rows, columns, block_size, blocks, width;

 private:
  struct Band {
    std::vector<float> scales;
    std::vector<uint8_t> zero_points;
    bool is_counted = false;  // in the error, which a second write must not add to
  };

  // `visit` gets a band, and the part of it that the range of elements covers.
  void for_each_band(int64_t first, int64_t count, int64_t row_length,
                     const std::function<void(int64_t, int64_t, int64_t)>& visit) const {
    const int64_t size = band_rows_ * row_length;
    for (const int64_t end = first + count; first < end;) {
      poll_interrupt();
      const int64_t length = std::min(size - first % size, end - first);
      visit(first / size, first % size, length);
      first += length;
    }
  }

  // The writer peeks at every weight before it streams any, and must not leave buffers behind.
  void finish_read(int64_t count) {
    if (count <= 64) drop_buffers();
  }

  void drop_buffers() {
    for (std::vector<float>* buffer : {&weights_, &importance_, &slab_}) {
      std::vector<float>().swap(*buffer);
    }
  }

  void read_rows(int64_t first, int64_t count, int64_t wanted_in_all, float* into) {
    if (!source.elements().is_scattered() || wanted_in_all < kBandElements) {
      return source.read(first * columns, count * columns, reinterpret_cast<std::byte*>(into));
    }
    const int64_t slab_rows = ceil_divide(kSlabElements, width * band_rows_) * band_rows_;
    const int64_t start = first / slab_rows * slab_rows;
    if (slab_.empty() || slab_start_ != start) {
      slab_start_ = -1;
      slab_.resize(static_cast<size_t>(std::min(slab_rows, rows - start) * columns));
      source.read(start * columns, std::ssize(slab_), reinterpret_cast<std::byte*>(slab_.data()));
      slab_start_ = start;
    }
    std::copy_n(slab_.data() + (first - start) * columns, count * columns, into);
  }

  Blocks load(int64_t index, int64_t wanted_in_all) {
    const int64_t count = std::min(band_rows_, rows - index * band_rows_);
    weights_.resize(static_cast<size_t>(band_rows_ * width));
    float* weights = weights_.data();
    read_rows(index * band_rows_, count, wanted_in_all, weights);
    for (int64_t row = count; width != columns && row-- > 0;) {
      std::memmove(weights + row * width, weights + row * columns, sizeof(float) * columns);
      std::fill_n(weights + row * width + columns, width - columns, 0.0F);
    }
    for (int64_t row = 0; row < count && !factors_.empty(); ++row) {
      fastest_kernels().multiply(weights + row * width, factors_.data(), columns);
    }
    if (importance_.empty() && !rounding.importance.empty()) {
      importance_.resize(weights_.size());
      for (int64_t row = 0; row < band_rows_; ++row) {
        std::ranges::copy(rounding.importance, importance_.begin() + row * width);
      }
    }
    return {weights, importance_.empty() ? nullptr : importance_.data(), count * blocks,
            block_size};
  }

  const Band& searched(int64_t index, int64_t wanted_in_all) {
    const Band& band = bands_[static_cast<size_t>(index)];
    return band.scales.empty() ? searched(index, load(index, wanted_in_all)) : band;
  }

  const Band& searched(int64_t index, const Blocks& loaded) {
    Band& band = bands_[static_cast<size_t>(index)];
    if (!band.scales.empty()) return band;
    const auto count = static_cast<size_t>(loaded.count);
    Band found = {std::vector<float>(count), std::vector<uint8_t>(count), true};
    const ErrorSums sums = fastest_kernels().search(loaded, rounding.grid, found.scales.data(),
                                                    found.zero_points.data());
    if (!std::isfinite(sums.squared_norm) ||
        std::ranges::max(found.scales) > highest_float(rounding.grid.scale_dtype)) {
      throw UnsupportedError(
          {{.reason = printable(cat("the weight '", error_->name, "' has values that are NaN, ",
                                    "infinite or too large to quantise")),
            .advice = "leave it out with --keep-precision"}});
    }
    for (size_t i = 0; i < count && !rounding.least_scales.empty(); ++i) {
      const double least = rounding.least_scales[index * band_rows_ + i / blocks];
      found.scales[i] = std::max(found.scales[i], static_cast<float>(least));
    }
    if (!band.is_counted) {
      error_->squared_error += sums.squared_error;
      error_->squared_norm += sums.squared_norm;
    }
    return band = std::move(found);
  }

  const int64_t band_rows_;
  const std::vector<float> factors_;
  const std::shared_ptr<WeightError> error_;
  std::mutex mutex_;
  std::vector<Band> bands_;
  std::vector<float> weights_, importance_, slab_;
  int64_t slab_start_ = -1;
};

namespace {

class Part final : public Elements {
 public:
  enum class Kind : uint8_t { Integers, Scales, ZeroPoints };

  // `detail` is the integers' offset, or the length of a row of zero points.
  Part(const std::shared_ptr<QuantisedMatrix::Work>& work, Kind kind, DType dtype, int64_t detail)
      : Elements(dtype, {work->source.shared_elements()}),
        work_(work),
        kind_(kind),
        detail_(detail) {}

  void read(int64_t first, int64_t count, std::byte* into) const override {
    if (kind_ == Kind::Scales) return work_->read_scales(first, count, into);
    if (kind_ == Kind::ZeroPoints) return work_->read_zero_points(first, count, detail_, into);
    work_->read_integers(first, count, static_cast<int>(detail_), into);
  }
  bool is_scattered() const override { return false; }
  bool is_computed() const override { return false; }
  bool is_sealed() const override { return true; }
  const void* family() const override { return work_.get(); }
  void release() const override { work_->release(); }

 private:
  bool same_step(const Elements& other) const override {
    const auto& part = static_cast<const Part&>(other);
    return work_ == part.work_ && kind_ == part.kind_ && detail_ == part.detail_;
  }
  size_t step_hash() const override { return static_cast<size_t>(kind_); }

  std::shared_ptr<QuantisedMatrix::Work> work_;
  Kind kind_;
  int64_t detail_;
};

}  // namespace

QuantisedMatrix::QuantisedMatrix(const Tensor& matrix, Rounding rounding,
                                 std::shared_ptr<WeightError> error)
    : work_(std::make_shared<Work>(matrix, std::move(rounding), std::move(error))) {}

const Rounding& QuantisedMatrix::rounding() const { return work_->rounding; }
int64_t QuantisedMatrix::rows() const { return work_->rows; }
int64_t QuantisedMatrix::columns() const { return work_->columns; }
int64_t QuantisedMatrix::blocks() const { return work_->blocks; }

Tensor QuantisedMatrix::integers(DType dtype) const {
  const bool is_shifted =
      (dtype == DType::U8 || dtype == DType::U4) && !rounding().grid.has_zero_point;
  return {dtype,
          {rows(), work_->width},
          std::make_shared<Part>(work_, Part::Kind::Integers, dtype,
                                 is_shifted ? 1 << (bits() - 1) : 0)};
}

Tensor QuantisedMatrix::scales() const {
  const DType dtype = rounding().grid.scale_dtype;
  return {dtype, {rows(), blocks()}, std::make_shared<Part>(work_, Part::Kind::Scales, dtype, 0)};
}

Tensor QuantisedMatrix::zero_points(DType dtype, int64_t width) const {
  return {
      dtype, {rows(), width}, std::make_shared<Part>(work_, Part::Kind::ZeroPoints, dtype, width)};
}

}  // namespace opcast
