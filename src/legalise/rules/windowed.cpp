// Convolutions, pools and samplers as gathers, for the dtypes and options that have no kernel.
#include <string>

#include "formulas/numerics.h"
#include "formulas/sampling.h"
#include "formulas/windows.h"
#include "legalise/rewrites.h"

namespace opcast {
namespace {

Sliding kernel_sliding(const Rejected& at) {
  const Value weight = at.input(1);
  return Sliding::from(at.attributes(), static_values(trailing_sizes(weight, weight.rank() - 2)));
}

Sliding pool_sliding(const Rejected& at) {
  return Sliding::from(at.attributes(), at.attributes().at("kernel_shape").as_ints());
}

Value with_bias(Value x, Value bias) {
  return bias ? x + unsqueeze(bias, axis_range(1, x.rank() - 1)) : x;
}

// `patches` is [batch, channels, kernel..., positions...].
Value apply_kernel(const Rejected& at, Value patches) {
  const Value weight = at.input(1);
  const int64_t groups = at.attributes().int_or("group", 1);
  const Dim depth = product(trailing_sizes(weight, weight.rank() - 1));
  const Dim positions = product(trailing_sizes(patches, weight.rank() - 2));
  return reshape(matmul(reshape(weight, {groups, floor_div(weight.dim(0), groups), depth}),
                        reshape(patches, {patches.dim(0), groups, depth, positions})),
                 at.type().shape);
}

Values conv_as_product(const Rejected& at) {
  return {
      with_bias(apply_kernel(at, extract_patches(at.input(0), kernel_sliding(at))), at.input(2))};
}

Values conv_transpose_as_product(const Rejected& at) {
  const Value x = at.input(0);
  const Value weight = at.input(1);
  const Sliding sliding = kernel_sliding(at);
  const int64_t groups = at.attributes().int_or("group", 1);
  const Dims counts = trailing_sizes(x, sliding.rank());
  const Dim per_group = floor_div(x.dim(1), groups);
  const Dim depth = product(trailing_sizes(weight, weight.rank() - 1));
  const Value spread = matmul(swap_axes(reshape(weight, {groups, per_group, depth}), 1, 2),
                              reshape(x, {x.dim(0), groups, per_group, product(counts)}));
  const Dims& shape = at.type().shape;
  const Value patches =
      reshape(spread, joined(joined({shape[0], shape[1]}, to_dims(sliding.kernel)), counts));
  return {with_bias(overlap_add(patches, sliding, {shape.begin() + 2, shape.end()}), at.input(2))};
}

Values deform_conv_as_product(const Rejected& at) {
  const Value patches = deformed_patches(at.input(0), at.input(2), at.input(4), kernel_sliding(at),
                                         at.attributes().int_or("offset_group", 1));
  return {with_bias(apply_kernel(at, patches), at.input(3))};
}

Values max_pool_from_windows(const Rejected& at) {
  const Value x = at.input(0);
  const Sliding sliding = pool_sliding(at);
  const Dims sizes = trailing_sizes(x, sliding.rank());
  const std::vector<Windows> windows = sliding_windows(at.b, sizes, sliding);
  if (at.node.outputs.size() == 1) return {window_max(x, windows)};
  const Maxima maxima = window_maxima(x, windows);
  const Dims planes = joined({x.dim(0), x.dim(1)}, Dims(sliding.rank(), Dim(1)));
  return {maxima.values,
          maxima.indices + reshape(iota(at.b, product(planes)), planes) * product(sizes)};
}

Values average_pool_from_windows(const Rejected& at) {
  const Value x = cast(at.input(0), compute_type(at.type().dtype));
  const Sliding sliding = pool_sliding(at);
  const std::vector<Windows> windows =
      sliding_windows(at.b, trailing_sizes(x, sliding.rank()), sliding);
  const Value sizes = at.attributes().int_or("count_include_pad", 0) != 0
                          ? at.b.size(product(to_dims(sliding.kernel)))
                          : window_sizes(windows);
  return {cast(window_sums(x, windows) / cast(sizes, x.dtype()), at.type().dtype)};
}

Values grid_sample_from_gathers(const Rejected& at) {
  std::string mode = at.attributes().string_or("mode", "linear");
  if (mode.starts_with("bi")) mode.erase(0, 2);
  return {sample_grid(at.input(0), at.input(1),
                      {mode, at.attributes().string_or("padding_mode", "zeros"),
                       at.attributes().int_or("align_corners", 0) != 0})};
}

RegionSampling region_sampling(const Rejected& at) {
  const Attributes& attributes = at.attributes();
  require(attributes.string_or("mode", "avg") == "avg", "it takes the largest sample");
  const char* usual = at.opset >= 16 ? "half_pixel" : "output_half_pixel";
  return {attributes.int_or("output_height", 1), attributes.int_or("output_width", 1),
          attributes.int_or("sampling_ratio", 0), attributes.float_or("spatial_scale", 1),
          attributes.string_or("coordinate_transformation_mode", usual) == "half_pixel"};
}

// A detector's samples for all regions at once would take gigabytes.
Values roi_align_region_by_region(const Rejected& at) {
  const Value boxes = at.input(1);
  if (boxes.dim(0) == 0) return {full(at.b, at.type().shape, 0, at.type().dtype)};
  const PixelTable pixels(at.input(0));
  const auto one_region = [&](Value index, const Values&) {
    const Value row = unsqueeze(index, {0});
    const Value pooled = sample_regions(pixels, gather(boxes, row, 0),
                                        gather(at.input(2), index, 0), region_sampling(at));
    return LoopStep{{}, {squeeze(pooled, {0})}, Value()};
  };
  const Value stacked = loop(at.b, at.b.size(boxes.dim(0)), Value(), {}, one_region).front();
  return {cast(stacked, at.type().dtype)};
}

Values roi_align_at_once(const Rejected& at) {
  const Value pooled = sample_regions(PixelTable(at.input(0)), at.input(1),
                                      unsqueeze(at.input(2), {1, 2}), region_sampling(at));
  return {cast(pooled, at.type().dtype)};
}

// Which of `size` pixels each bin covers, as [bins, size]. The bounds are scalars, in pixels.
Value bin_members(Value low, Value high, int64_t bins, const Dim& size) {
  Builder& b = low.builder();
  const auto nearest = [](Value x) { return copy_sign(floor(abs(x) + 0.5), x); };
  const Value length = maximum(nearest(high) - nearest(low) + 1, 1) / bins;
  const Value bin = cast(iota_along(b, bins, 0, 2), low.dtype());
  const Value offset = cast(iota(b, size), low.dtype()) - nearest(low);
  return logical_and(greater(offset + 1, bin * length), less(offset, (bin + 1) * length));
}

Values roi_pool_region_by_region(const Rejected& at) {
  const Value x = at.input(0);
  const Value regions = at.input(1);
  const Ints bins = at.attributes().at("pooled_shape").as_ints();
  // Below opset 11 a Loop has to carry something, so the count is carried.
  const auto one_region = [&](Value, const Values& count) {
    const Value region = gather(regions, count[0], 0);
    const Value box = region * at.attributes().float_or("spatial_scale", 1);
    const Value rows = bin_members(select(box, 0, 2), select(box, 0, 4), bins[0], x.dim(2));
    const Value columns = bin_members(select(box, 0, 1), select(box, 0, 3), bins[1], x.dim(3));
    const Value image = gather(x, cast(select(region, 0, 0), DType::I64), 0);
    const Value bands =
        reduce_max(where(unsqueeze(rows, {2}), unsqueeze(image, {1}), -kInfinity), {2});
    const Value peaks = reduce_max(where(columns, unsqueeze(bands, {2}), -kInfinity), {3});
    const Value filled = logical_and(reduce_any(rows, {1}, true), reduce_any(columns, {1}));
    return LoopStep{{count[0] + 1}, {where(filled, peaks, 0)}, Value()};
  };
  return {loop(at.b, at.b.size(regions.dim(0)), Value(), {at.b.integer(0)}, one_region)[1]};
}

}  // namespace

void add_windowed_rewrites(LegalRewrites& rewrites) {
  rewrites.add(Op::Conv, Tier::Detour, conv_as_product);
  rewrites.add(Op::ConvTranspose, Tier::Detour, conv_transpose_as_product);
  rewrites.add(Op::DeformConv, Tier::Detour, deform_conv_as_product);
  rewrites.add(Op::MaxPool, Tier::Detour, max_pool_from_windows);
  rewrites.add(Op::AveragePool, Tier::Detour, average_pool_from_windows);
  rewrites.add(Op::GridSample, Tier::Detour, grid_sample_from_gathers);
  rewrites.add(Op::RoiAlign, Tier::Detour, roi_align_region_by_region);
  rewrites.add(Op::RoiAlign, Tier::Detour, roi_align_at_once);
  rewrites.add(Op::MaxRoiPool, Tier::Detour, roi_pool_region_by_region);
}

}  // namespace opcast
