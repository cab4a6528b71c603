#include "formulas/sampling.h"

#include <vector>

#include "formulas/numerics.h"
#include "formulas/resampling.h"

namespace opcast {
namespace {

// What each sample reads along one axis, as [samples..., taps]. Both are floats.
struct Taps {
  Value positions;  // whole numbers; one outside the axis reads zero
  Value weights;
};

// [samples..., channels]. `images` broadcasts to the samples.
Value blend(const PixelTable& pixels, Value images, const std::vector<Taps>& axes) {
  const int64_t rank = std::ssize(axes);
  const int64_t first = axes.front().positions.rank() - 1;
  Value row = unsqueeze(images, axis_range(images.rank(), images.rank() + rank));
  Value weight;
  Value inside;
  for (int64_t i = 0; i < rank; ++i) {
    Ints others = axis_range(first, first + rank);
    others.erase(others.begin() + i);
    const Value position = unsqueeze(axes[i].positions, others);
    const Value within = logical_and(greater(position, -1), less(position, pixels.sizes[i]));
    const Value share = unsqueeze(axes[i].weights, others);
    row = row * pixels.sizes[i] + cast(position, DType::I64);
    inside = inside ? logical_and(inside, within) : within;
    weight = weight ? weight * share : share;
  }
  const Value taps = gather(pixels.rows, where(inside, row, pixels.rows.dim(0) - 1), 0);
  return reduce_sum(taps * unsqueeze(weight, {weight.rank()}), axis_range(first, first + rank));
}

Taps neighbours(Value coordinate, bool cubic) {
  const Value source = unsqueeze(coordinate, {coordinate.rank()});
  const Value steps = source.builder().ints(cubic ? Ints{-1, 0, 1, 2} : Ints{0, 1});
  const Value positions = floor(source) + cast(steps, source.dtype());
  const Value distance = abs(positions - source);
  return {positions, cubic ? cubic_weight(distance, -0.75) : 1 - distance};
}

Value padded(Value coordinate, const Dim& size, const GridSampling& how) {
  if (how.padding_mode == "zeros") return coordinate;
  if (how.padding_mode == "reflection") {
    const double margin = how.align_corners ? 0.0 : 0.5;
    const Dim span = how.align_corners ? max(size - 1, 1) : size;
    const Value distance = abs(coordinate + margin);
    const Value phase = distance - floor(distance / (span * 2)) * (span * 2);
    coordinate = binary(Op::Sub, span, abs(phase - span)) - margin;
  }
  return clamp(coordinate, 0, size - 1);
}

Taps grid_taps(Value unit, const Dim& size, const GridSampling& how) {
  const Value coordinate =
      how.align_corners ? (unit + 1) * 0.5 * (size - 1) : (unit + 1) * 0.5 * size - 0.5;
  if (how.mode == "cubic") {
    // Here the padding applies to each tap, and not to the point between them.
    const Taps taps = neighbours(coordinate, true);
    return {padded(taps.positions, size, how), taps.weights};
  }
  const Value source = padded(coordinate, size, how);
  if (how.mode == "linear") return neighbours(source, false);
  const Value nearest = unsqueeze(unary(Op::Round, source), {source.rank()});
  return {nearest, full(unit.builder(), Dims(nearest.rank(), Dim(1)), 1, unit.dtype())};
}

// [regions, bins, taps]. The bounds are [regions, 1, 1].
Taps bin_taps(Value low, Value high, const Dim& size, int64_t bins, const RegionSampling& how) {
  Builder& b = low.builder();
  const DType dtype = low.dtype();
  const Value bin = (how.half_pixel ? high - low : maximum(high - low, 1)) / bins;
  Value count = b.integer(how.ratio, dtype);
  Dim most = how.ratio;
  if (how.ratio == 0) {
    count = unary(Op::Ceil, bin);
    const Value largest = reduce_max(concat({flatten(count), full(b, {1}, 1, dtype)}, 0), {0});
    most = b.as_dim(cast(largest, DType::I64), {1, Interval::kMax});
  }
  const Value sample = cast(iota_along(b, most, 2, 3), dtype);
  const Value divisor = maximum(count, 1);
  const Value at =
      low + cast(iota_along(b, bins, 1, 3), dtype) * bin + (sample + 0.5) * bin / divisor;
  const Value counts =
      logical_and(less(sample, count), logical_and(greater_equal(at, -1), less_equal(at, size)));
  const Taps taps = neighbours(clamp(at, 0, size - 1), false);
  const Value weights = taps.weights * unsqueeze(cast(counts, dtype) / divisor, {3});
  const Dims shape{low.dim(0), bins, most * 2};
  return {reshape(taps.positions, shape), reshape(weights, shape)};
}

}  // namespace

PixelTable::PixelTable(Value images) : sizes(trailing_sizes(images, images.rank() - 2)) {
  const Value channels_last = move_axis(widened(images), 1, -1);
  const Dim& channels = images.dim(1);
  rows = concat({reshape(channels_last, {images.dim(0) * product(sizes), channels}),
                 full(images.builder(), {1, channels}, 0, channels_last.dtype())},
                0);
}

Value sample_grid(Value x, Value grid, const GridSampling& how) {
  const int64_t rank = x.rank() - 2;
  std::vector<Taps> axes;
  axes.reserve(static_cast<size_t>(rank));
  for (int64_t i = 0; i < rank; ++i) {
    axes.push_back(grid_taps(select(widened(grid), -1, rank - 1 - i), x.dim(i + 2), how));
  }
  const Value images = iota_along(x.builder(), x.dim(0), 0, rank + 1);
  return cast(move_axis(blend(PixelTable(x), images, axes), -1, 1), x.dtype());
}

Value sample_regions(const PixelTable& pixels, Value boxes, Value images,
                     const RegionSampling& how) {
  const Value corners = unsqueeze(widened(boxes), {2}) * how.scale - (how.half_pixel ? 0.5 : 0.0);
  const auto corner = [&](int64_t i) { return narrow(corners, 1, i, 1); };
  const auto with_axis = [](const Taps& taps, int64_t axis) {
    return Taps{unsqueeze(taps.positions, {axis}), unsqueeze(taps.weights, {axis})};
  };
  const Taps rows = with_axis(bin_taps(corner(1), corner(3), pixels.sizes[0], how.height, how), 2);
  const Taps columns =
      with_axis(bin_taps(corner(0), corner(2), pixels.sizes[1], how.width, how), 1);
  return move_axis(blend(pixels, images, {rows, columns}), -1, 1);
}

Value deformed_patches(Value x, Value offsets, Value mask, const Sliding& sliding,
                       int64_t offset_groups) {
  Builder& b = x.builder();
  const Dims kernel = to_dims(sliding.kernel);
  const Dims counts = trailing_sizes(offsets, 2);
  const Dim images = x.dim(0) * offset_groups;
  const Value shifts = reshape(widened(offsets), joined({images, kernel[0], kernel[1], 2}, counts));
  std::vector<Taps> axes;
  for (int64_t i = 0; i < 2; ++i) {
    const Value regular =
        iota_along(b, kernel[i], 1 + i, 5) * sliding.dilations[i] +
        (iota_along(b, counts[i], 3 + i, 5) * sliding.strides[i] - sliding.before[i]);
    axes.push_back(neighbours(cast(regular, shifts.dtype()) + select(shifts, 3, i), false));
  }
  const Dims groups = joined({images, floor_div(x.dim(1), offset_groups)}, trailing_sizes(x, 2));
  Value patches =
      move_axis(blend(PixelTable(reshape(x, groups)), iota_along(b, images, 0, 5), axes), -1, 1);
  const Dims window = joined(kernel, counts);
  if (mask) patches = patches * reshape(widened(mask), joined({images, 1}, window));
  return cast(reshape(patches, joined({x.dim(0), x.dim(1)}, window)), x.dtype());
}

}  // namespace opcast
