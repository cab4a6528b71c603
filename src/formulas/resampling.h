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

    bool stays() const { return from == to && factor.value_or(1) == 1; }
  };
  std::vector<Axis> axes;
  Filter filter = Filter::Nearest;
  bool align_corners = false;
  bool antialias = false;

  bool copies() const { return filter == Filter::Nearest || filter == Filter::NearestExact; }
};

Value resample(Value x, const Resampling& how);

// The int64 positions along `axis` that a nearest filter reads.
Value nearest_positions(Builder& b, const Resampling& how, const Resampling::Axis& axis);

// The weight of a sample at `distance` in cubic convolution with coefficient `a`.
Value cubic_weight(Value distance, double a);

}  // namespace opcast
