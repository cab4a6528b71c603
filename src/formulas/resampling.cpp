#include "formulas/resampling.h"

#include <numbers>

#include "formulas/numerics.h"

namespace opcast {
namespace {

// The distance between two results, in input elements.
Value spacing(Builder& b, const Resampling::Axis& axis, bool align_corners, DType dtype) {
  if (align_corners) {
    return cast(b.size((axis.from - 1) * min(axis.to - 1, 1)), dtype) / max(axis.to - 1, 1);
  }
  if (axis.factor) return b.scalar(1 / *axis.factor, dtype);
  return cast(b.size(axis.from), dtype) / axis.to;
}

// PyTorch's kernel for small images ignores the factor when the size stays or doubles.
Value nearest_spacing(Builder& b, const Resampling& how, const Resampling::Axis& axis) {
  const Value general = spacing(b, axis, false, DType::F32);
  if (!axis.factor || how.filter != Filter::Nearest || how.axes.size() != 2) return general;
  constexpr int kSmallImage = 128;
  const Value to = b.size(axis.to);
  const Value simple = logical_or(equal(to, axis.from), equal(to, axis.from * 2));
  const Value small = less_equal(b.size(how.axes[0].to + how.axes[1].to), kSmallImage);
  return where(logical_and(simple, small), cast(b.size(axis.from), DType::F32) / axis.to, general);
}

// Both are [results, taps].
struct Taps {
  Value positions, weights;
};

Taps interpolation_taps(Builder& b, const Resampling& how, const Resampling::Axis& axis,
                        DType dtype) {
  const bool linear = how.filter == Filter::Linear;
  Value step = spacing(b, axis, how.align_corners, dtype);
  if (linear && axis.factor) step = where(equal(b.size(axis.to), axis.from), 1, step);
  const Value index = cast(iota_along(b, axis.to, 0, 2), dtype);
  Value source = how.align_corners ? index * step : (index + 0.5) * step - 0.5;
  if (linear) source = maximum(source, 0);
  const Value offsets = cast(b.ints(linear ? Ints{0, 1} : Ints{-1, 0, 1, 2}), dtype);
  const Value taps = floor(source) + offsets;
  const Value distance = abs(taps - source);
  return {clamp(cast(taps, DType::I64), 0, axis.from - 1),
          linear ? 1 - distance : cubic_weight(distance, -0.75)};
}

Value sinc(Value x) {
  const Value angle = x * std::numbers::pi;
  return where(less(x, 1e-8), 1, unary(Op::Sin, angle) / angle);
}

// The filter widens with the spacing, and is renormalised where the border cuts it off.
Taps antialiasing_taps(Builder& b, const Resampling& how, const Resampling::Axis& axis,
                       DType dtype) {
  const int radius = how.filter == Filter::Linear ? 1 : (how.filter == Filter::Cubic ? 2 : 3);
  const Value step = spacing(b, axis, how.align_corners, dtype);
  const Value stretch = maximum(step, 1);
  const Value centre = (cast(iota_along(b, axis.to, 0, 2), dtype) + 0.5) * step;
  const Value first = cast(maximum(centre - stretch * radius + 0.5, 0), DType::I64);
  const Dim count = b.as_dim(cast(stretch * (2 * radius), DType::I64) + 1, {1, Interval::kMax});
  const Value taps = first + iota_along(b, count, 1, 2);
  const Value distance = abs(cast(taps, dtype) - centre + 0.5) / stretch;
  Value weights = 1 - distance;
  if (how.filter == Filter::Cubic) weights = cubic_weight(distance, -0.5);
  if (how.filter == Filter::Lanczos) weights = sinc(distance) * sinc(distance / radius);
  weights = where(logical_and(less(distance, radius), less(taps, axis.from)), weights, 0);
  const Value total = reduce_sum(weights, {1}, true);
  return {minimum(taps, axis.from - 1), where(greater(abs(total), 0), weights / total, 0)};
}

Value weighted_sum(Value x, int64_t axis, const Taps& taps) {
  const Value weights = unsqueeze(taps.weights, axis_range(2, x.rank() + 1 - axis));
  return reduce_sum(gather(x, taps.positions, axis) * weights, {axis + 1});
}

}  // namespace

Value nearest_positions(Builder& b, const Resampling& how, const Resampling::Axis& axis) {
  Value index = cast(iota(b, axis.to), DType::F32);
  if (how.filter == Filter::NearestExact) index = index + 0.5;
  return minimum(cast(index * nearest_spacing(b, how, axis), DType::I64), axis.from - 1);
}

Value cubic_weight(Value distance, double a) {
  const Value near = (distance * (a + 2) - (a + 3)) * square(distance) + 1;
  const Value far = (((distance - 5) * distance + 8) * distance - 4) * a;
  return where(less(distance, 1), near, far);
}

Value resample(Value x, const Resampling& how) {
  Builder& b = x.builder();
  const bool copies = how.copies();
  if (!copies && !is_float(x.dtype())) {
    decline("PyTorch interpolates integers in a fixed-point form that depends on the processor",
            "convert the input to float32 first");
  }
  const DType dtype = x.dtype();
  if (!copies) x = cast(x, compute_type(dtype));
  for (int64_t i = std::ssize(how.axes) - 1; i >= 0; --i) {
    const Resampling::Axis& axis = how.axes[i];
    if (axis.stays() || (axis.from == axis.to && how.antialias)) continue;
    if (copies) {
      x = gather(x, nearest_positions(b, how, axis), i + 2);
    } else {
      const auto taps = how.antialias ? antialiasing_taps : interpolation_taps;
      x = weighted_sum(x, i + 2, taps(b, how, axis, x.dtype()));
    }
  }
  return cast(x, dtype);
}

}  // namespace opcast
