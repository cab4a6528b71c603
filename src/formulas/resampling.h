// Interpolation as gathers and weights, with PyTorch's own arithmetic for the coordinates.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "builder/ops.h"

namespace opcast {

enum class Filter : uint8_t { Nearest, NearestExact, Linear, Cubic, Lanczos };

// A resize of the axes after the first two.
struct Resampling {
  struct Axis {
    Dim from, to;
    std::optional<double> factor;  // if given, it places the samples, and not `to / from`
  };
  std::vector<Axis> axes;
  Filter filter = Filter::Nearest;
  bool align_corners = false;
  bool antialias = false;
};

Value resample(Value x, const Resampling& how);

// The weight of a sample at `distance` in cubic convolution with coefficient `a`. Each step is
// rounded as `stored`.
Value cubic_weight(Value distance, double a, DType stored = DType::F32);

}  // namespace opcast
