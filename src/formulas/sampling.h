// Sampling an image at fractional positions, from plain gathers.
#pragma once

#include <cstdint>
#include <string>

#include "builder/ops.h"
#include "formulas/windows.h"

namespace opcast {

// A batch of images as one row of channels for each pixel, in the compute type, then a row of
// zeros.
struct PixelTable {
  explicit PixelTable(Value images);
  Value rows;
  Dims sizes;  // of one image
};

// The values are those of GridSample's attributes.
struct GridSampling {
  std::string mode;          // "linear", "nearest" or "cubic"
  std::string padding_mode;  // "zeros", "border" or "reflection"
  bool align_corners = false;
};
Value sample_grid(Value x, Value grid, const GridSampling& how);

struct RegionSampling {
  int64_t height = 1, width = 1;
  int64_t ratio = 0;  // samples along each side of a bin; 0 for one in each pixel
  double scale = 1;
  bool half_pixel = false;
};
// `images` says which image each bin reads, and broadcasts to [regions, height, width].
Value sample_regions(const PixelTable& pixels, Value boxes, Value images,
                     const RegionSampling& how);

// [batch, channels, kernel height, kernel width, height, width], read at shifted positions.
// The mask may be null.
Value deformed_patches(Value x, Value offsets, Value mask, const Sliding& sliding,
                       int64_t offset_groups);

}  // namespace opcast
