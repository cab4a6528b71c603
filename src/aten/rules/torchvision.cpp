// The operators that torchvision adds.
#include <algorithm>

#include "aten/rule.h"
#include "formulas/sampling.h"

namespace opcast {
namespace {

Arg lower_nms(const Call& c) {
  Builder& b = c.builder();
  const Value given = c.tensor("dets");
  require(given.rank() == 2 && c.tensor("scores").rank() == 1,
          "expected a table of boxes and a vector of scores");
  if (given.dim(0) == 0) return iota(b, 0);
  const double threshold = c["iou_threshold"].number();
  require(threshold >= 0, "the overlap threshold is negative");
  // An inverted box overlaps nothing in torchvision, whereas ONNX would swap its corners.
  const Value low = narrow(given, 1, 0, 2);
  const Value boxes = concat({low, maximum(narrow(given, 1, 2, 2), low)}, 1);
  const Value picks =
      emit(Op::NonMaxSuppression,
           {unsqueeze(boxes, {0}), unsqueeze(c.tensor("scores"), {0, 1}), b.sizes({given.dim(0)}),
            unsqueeze(b.scalar(std::min(threshold, 1.0), DType::F32), {0})},
           {}, {DType::I64, {b.graph().new_symbol(), 3}});
  return select(picks, 1, 2);
}

// As in scripted detectors, which work it out from the image's size.
bool has_run_time_scale(const Call& c) { return !c["spatial_scale"].is_constant_number(); }

RegionSampling region_sampling(const Call& c, bool half_pixel) {
  const RegionSampling how{c["pooled_height"].integer(), c["pooled_width"].integer(),
                           std::max<int64_t>(c["sampling_ratio"].value_or(0).integer(), 0),
                           has_run_time_scale(c) ? 1 : c["spatial_scale"].number(), half_pixel};
  require(c.self().rank() == 4 && c.tensor("rois").rank() == 2 && how.height > 0 && how.width > 0,
          "expected a batch of images, a table of regions and a positive output size");
  return how;
}

// A region is (image, left, top, right, bottom).
Value images_of(const Call& c) { return cast(select(c.tensor("rois"), 1, 0), DType::I64); }
Value boxes_of(const Call& c) {
  const Value boxes = narrow(c.tensor("rois"), 1, 1, 4);
  return has_run_time_scale(c) ? boxes * to_tensor(c.builder(), c["spatial_scale"], boxes.dtype())
                               : boxes;
}

Type pooled_type(const Call& c, const RegionSampling& how) {
  return {c.self().dtype(), {c.tensor("rois").dim(0), c.self().dim(1), how.height, how.width}};
}

Arg lower_roi_align(const Call& c) {
  const RegionSampling how = region_sampling(c, c.flag("aligned"));
  return emit(
      Op::RoiAlign, {c.self(), boxes_of(c), images_of(c)},
      {{"coordinate_transformation_mode", how.half_pixel ? "half_pixel" : "output_half_pixel"},
       {"output_height", how.height},
       {"output_width", how.width},
       {"sampling_ratio", how.ratio},
       {"spatial_scale", how.scale}},
      pooled_type(c, how));
}

// Each bin has channels of its own, and so is treated as another image. The second result of
// this op and the next serves the backward pass.
Arg lower_ps_roi_align(const Call& c) {
  const RegionSampling how = region_sampling(c, true);
  const Value x = c.self();
  const int64_t bins = how.height * how.width;
  const Dim channels = floor_div(x.dim(1), bins);
  const Value by_bin = swap_axes(reshape(x, {x.dim(0), channels, bins, x.dim(2), x.dim(3)}), 1, 2);
  const Value images = unsqueeze(images_of(c), {1, 2}) * bins +
                       reshape(iota(c.builder(), bins), {how.height, how.width});
  const Value planes = reshape(by_bin, {x.dim(0) * bins, channels, x.dim(2), x.dim(3)});
  return Args{cast(sample_regions(PixelTable(planes), boxes_of(c), images, how), x.dtype()), Arg()};
}

Arg lower_roi_pool(const Call& c) {
  const RegionSampling how = region_sampling(c, false);
  Value regions = c.tensor("rois");
  if (has_run_time_scale(c)) regions = concat({narrow(regions, 1, 0, 1), boxes_of(c)}, 1);
  const Value pooled =
      emit(Op::MaxRoiPool, {c.self(), regions},
           {{"pooled_shape", Ints{how.height, how.width}}, {"spatial_scale", how.scale}},
           pooled_type(c, how));
  return Args{pooled, Arg()};
}

Arg lower_deform_conv(const Call& c) {
  const auto both = [&](const char* name) {
    return Ints{c[cat(name, "_h")].integer(), c[cat(name, "_w")].integer()};
  };
  const Value x = c.self();
  const Value weight = c.tensor("weight");
  const Value offset = c.tensor("offset");
  require(x.rank() == 4 && weight.rank() == 4 && offset.rank() == 4, "expected four axes");
  require(c["groups"].integer() > 0 && c["offset_groups"].integer() > 0, "there are no groups");
  const Sliding sliding{static_values(trailing_sizes(weight, 2)), both("stride"), both("dilation"),
                        both("pad"), both("pad")};
  for (int64_t i = 0; i < 2; ++i) {
    require(sliding.strides[i] > 0 && sliding.dilations[i] > 0 && sliding.before[i] >= 0,
            "strides and dilations must be positive, and padding not negative");
  }
  const Dims counts = sliding.counts(trailing_sizes(x, 2));
  require(!known_different(counts[0], offset.dim(2)) && !known_different(counts[1], offset.dim(3)),
          "the offsets do not have the output's height and width");
  Attributes attributes = sliding.attributes();
  attributes.set("group", c["groups"].integer());
  attributes.set("offset_group", c["offset_groups"].integer());
  Values operands{x, weight, offset, c.tensor("bias")};
  if (c.flag("use_mask")) operands.push_back(c.tensor("mask"));
  return emit(Op::DeformConv, operands, attributes,
              {x.dtype(), joined({x.dim(0), weight.dim(0)}, trailing_sizes(offset, 2))});
}

}  // namespace

void add_torchvision_rules(LoweringRules& rules) {
  rules.add("torchvision::nms", lower_nms);
  rules.add("torchvision::roi_align", lower_roi_align);
  rules.add("torchvision::ps_roi_align", lower_ps_roi_align);
  rules.add("torchvision::roi_pool", lower_roi_pool);
  rules.add("torchvision::deform_conv2d", lower_deform_conv);
}

}  // namespace opcast
