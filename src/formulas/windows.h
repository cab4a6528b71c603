// Sliding windows as gathers: the general form of pooling, convolution and their inverses.
#pragma once

#include <cstdint>
#include <vector>

#include "builder/ops.h"

namespace opcast {

// How a kernel moves over the spatial axes, which are the last ones.
struct Sliding {
  Ints kernel, strides, dilations;
  Ints before, after;  // padding

  // From the attributes of a convolution or a pool.
  static Sliding from(const Attributes& attributes, Ints kernel);
  Attributes attributes() const;

  int64_t rank() const { return static_cast<int64_t>(kernel.size()); }
  int64_t extent(int64_t i) const { return dilations[i] * (kernel[i] - 1) + 1; }
  // The number of windows along each of these axes.
  Dims counts(const Dims& sizes) const;
};

// The last `count` sizes of `x`, and the others.
Dims trailing_sizes(Value x, int64_t count);
Dims leading_sizes(Value x, int64_t trailing_count);
Dims joined(Dims first, const Dims& second);

// The windows along one axis.
struct Windows {
  Value positions;  // int64 [windows, taps], all within the axis
  Value inside;     // which taps count; null if all do
};
std::vector<Windows> sliding_windows(Builder& b, const Dims& sizes, const Sliding& sliding);
// Window i spans floor(i * size / count) to ceil((i + 1) * size / count).
Windows adaptive_windows(Builder& b, const Dim& size, const Dim& count);

// Each of these takes windows for the last axes of `x`.
Value window_sums(Value x, const std::vector<Windows>& windows);
// The number of taps that count in each window.
Value window_sizes(const std::vector<Windows>& windows);
Value window_max(Value x, const std::vector<Windows>& windows);
struct Maxima {
  Value values;
  Value indices;  // row-major within the pooled axes
};
Maxima window_maxima(Value x, const std::vector<Windows>& windows);

// [..., sizes...] to [..., kernel..., counts...], padded with zeros.
Value extract_patches(Value x, const Sliding& sliding);
// Its transpose: adds overlapping patches into [..., sizes...].
Value overlap_add(Value patches, const Sliding& sliding, const Dims& sizes);

}  // namespace opcast
