// Resizing, and sampling images at given positions.
#include <algorithm>

#include "formulas/numerics.h"
#include "frontends/onnx/call.h"

namespace opcast::onnx {
namespace {

Value unless_empty(Value x) { return x && x.numel() != 0 ? x : Value(); }

// Older opsets say "bilinear" and "bicubic".
std::string interpolation_of(const Call& c, const char* otherwise) {
  std::string mode = c.attributes.string_or("mode", otherwise);
  if (mode.starts_with("bi")) mode.erase(0, 2);
  if (mode != "nearest" && mode != "linear" && mode != "cubic")
    throw IllTyped(cat("it has no mode '", mode, "'"));
  return mode;
}

// Upsample, and Resize in opset 10. Its nearest pixel is the one before when it enlarges, and the
// one after when it shrinks.
Values resized_from_corner(const Call& c) {
  const Attribute* listed = c.attributes.find("scales");
  const Value scales =
      listed == nullptr ? c[1]
                        : c.b.constant(Tensor::from_floats(
                              DType::F32, {std::ssize(listed->as_floats())}, listed->as_floats()));
  const std::string mode = interpolation_of(c, "nearest");
  const bool is_nearest = mode == "nearest";
  const auto resize = [&](Value x, Value factors, const char* rounding) {
    const Tensor* fixed = factors.constant();
    if (fixed != nullptr && fixed->floats() == Floats(x.rank(), 1)) return x;
    Attributes attributes = {{"mode", mode}, {"coordinate_transformation_mode", "asymmetric"}};
    if (is_nearest) attributes.set("nearest_mode", rounding);
    return emit_sized(Op::Resize, {x, Value(), factors}, attributes).front();
  };
  if (!is_nearest || c.node.op_type == "Upsample") return {resize(c[0], scales, "floor")};
  return {resize(resize(c[0], minimum(scales, 1), "ceil"), maximum(scales, 1), "floor")};
}

Values resized(const Call& c) {
  constexpr int kCoordinatesOpset = 11;
  if (c.opset < kCoordinatesOpset) return resized_from_corner(c);
  const Value x = c[0];
  Attributes attributes = c.attributes;
  if (attributes.has("mode")) attributes.set("mode", interpolation_of(c, ""));
  const bool crops =
      attributes.string_or("coordinate_transformation_mode", "") == "tf_crop_and_resize";
  Value region = crops ? unless_empty(c[1]) : Value();
  Value sizes = unless_empty(c[3]) ? c.list(3) : Value();
  Value scales = sizes ? Value() : unless_empty(c[2]);
  if (!sizes && !scales) throw IllTyped("it has neither scales nor sizes");
  if (!sizes || attributes.string_or("keep_aspect_ratio_policy", "stretch") == "stretch")
    attributes.erase("keep_aspect_ratio_policy");
  const Value axes = c.b.ints(attributes.ints_or("axes", axis_range(0, x.rank())));
  if (attributes.has("keep_aspect_ratio_policy")) {
    attributes.set("axes", constant_axes(axes, x.rank()).value_or(Ints()));
  } else if (attributes.has("axes")) {
    attributes.erase("axes");
    const auto on_every_axis = [&](Value values, double otherwise) {
      return placed_on_axes(full(c.b, {x.rank()}, otherwise, values.dtype()), axes, values);
    };
    if (sizes) sizes = placed_on_axes(c.b.sizes(x.shape()), axes, sizes);
    if (scales) scales = on_every_axis(scales, 1);
    if (region) {
      const Values ends = split(region, 0, {axes.dim(0), axes.dim(0)});
      region = concat({on_every_axis(ends[0], 0), on_every_axis(ends[1], 1)}, 0);
    }
  }
  return emit_sized(Op::Resize, {x, region, scales, sizes}, attributes);
}

Values grid_sampled(const Call& c) {
  Attributes attributes = c.attributes;
  attributes.set("mode", interpolation_of(c, "linear"));
  return emit_sized(Op::GridSample, c.inputs, attributes);
}

Values affine_grid(const Call& c) {
  const Value theta = widened(c[0]);
  const Dims shape = sizes_in(c.list(1));
  require(shape.size() == 4 || shape.size() == 5, "it needs the size of images or of volumes");
  const Dims sizes(shape.begin() + 2, shape.end());
  const int64_t rank = std::ssize(sizes);
  Values coordinates;
  for (int64_t axis = rank - 1; axis >= 0; --axis) {
    const Value places = cast(iota_along(c.b, sizes[axis], axis, rank), theta.dtype());
    const Value centres = c.flag("align_corners") ? places * 2 / max(sizes[axis] - 1, 1)
                                                  : (places * 2 + 1) / sizes[axis];
    coordinates.push_back(expand(centres - 1, sizes));
  }
  coordinates.push_back(full(c.b, sizes, 1, theta.dtype()));
  const Value points = reshape(stack(coordinates, rank), {product(sizes), rank + 1});
  Dims result = sizes;
  result.insert(result.begin(), theta.dim(0));
  result.emplace_back(rank);
  return {cast(reshape(matmul(points, swap_axes(theta, 1, 2)), result), c[0].dtype())};
}

Values aligned_regions(const Call& c) {
  constexpr int kHalfPixelOpset = 16;
  constexpr const char* kMapping = "coordinate_transformation_mode";
  require(c[0].rank() == 4 && c[1].rank() == 2, "it needs images and a list of boxes");
  Attributes attributes = c.attributes;
  attributes.set(kMapping,
                 attributes.string_or(
                     kMapping, c.opset < kHalfPixelOpset ? "output_half_pixel" : "half_pixel"));
  return emit_sized(Op::RoiAlign, c.inputs, attributes);
}

}  // namespace

void add_sampling_rules(Rules& rules) {
  rules.add("Upsample", resized_from_corner);
  rules.add("Resize", resized);
  rules.add("GridSample com.microsoft::GridSample", grid_sampled);
  rules.add("AffineGrid", affine_grid);
  rules.add("RoiAlign", aligned_regions);
  rules.add("NonMaxSuppression", as_written);
}

}  // namespace opcast::onnx
