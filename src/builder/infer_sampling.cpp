// Type rules for resampling images, and for transforms of signals.
#include <cmath>

#include "builder/ops.h"
#include "builder/type_rules.h"

namespace opcast::type_rules {
namespace {

constexpr Interval kAnySize = {0, Interval::kMax};

// floor(size * scale), which runtimes compute in float32.
Dim scaled_size(const Query& q, const Dim& size, double scale) {
  constexpr double kLargestScale = 1 << 24;
  q.expect(scale > 0 && scale <= kLargestScale, "a scale is out of range");
  if (scale == std::floor(scale)) return size * static_cast<int64_t>(scale);
  if (size.is_static() && size.value() <= INT32_MAX) {
    return static_cast<int64_t>(static_cast<float>(size.value()) * static_cast<float>(scale));
  }
  // Dividing by a power of two is exact, so only then is the size known for every input.
  int exponent = 0;
  const bool halves = std::frexp(scale, &exponent) == 0.5 && scale >= 1 / kLargestScale;
  return halves ? floor_div(size, static_cast<int64_t>(1 / scale)) : q.graph.new_symbol();
}

Types scaled(const Query& q, const Ints& axes, const std::optional<Floats>& scales) {
  q.expect(!scales || scales->size() == axes.size(), "it needs one scale for each axis");
  Dims shape = q[0].shape();
  for (size_t i = 0; i < axes.size(); ++i) {
    Dim& size = shape[axes[i]];
    size = scales ? scaled_size(q, size, (*scales)[i]) : q.graph.new_symbol();
  }
  return q.result(shape);
}

std::optional<Floats> constant_floats(Value x) {
  if (x.constant() == nullptr) return std::nullopt;
  return x.constant()->floats();
}

Dim one_size(const Query& q, size_t index, std::string_view name) {
  const Dims sizes = q.list(index, name, kAnySize);
  q.expect(sizes.size() == 1, "a length must be one number");
  return sizes[0];
}

}  // namespace

Types resize(const Query& q) {
  const int64_t rank = q[0].rank();
  const Ints axes =
      q.attributes.has("axes") ? q.axes(q.inputs.size(), "axes", rank) : axis_range(0, rank);
  if (!q[3] || q[3].numel() == 0) {
    const bool crops =
        q.attributes.string_or("coordinate_transformation_mode", "") == "tf_crop_and_resize";
    return scaled(q, axes, crops ? std::nullopt : constant_floats(q[2]));
  }
  if (q.attributes.string_or("keep_aspect_ratio_policy", "stretch") != "stretch")
    return scaled(q, axes, std::nullopt);
  const Dims sizes = q.list(3, "sizes", kAnySize);
  q.expect(sizes.size() == axes.size(), "it needs one size for each axis");
  Dims shape = q[0].shape();
  for (size_t i = 0; i < axes.size(); ++i) shape[axes[i]] = sizes[i];
  return q.result(shape);
}

Types upsample(const Query& q) {
  return scaled(q, axis_range(0, q[0].rank()),
                q[1] ? constant_floats(q[1]) : q.attributes.at("scales").as_floats());
}

Types roi_align(const Query& q) {
  q.require_one_dtype(q[0], q[1]);
  return q.result({q.agree(q[1].dim(0), q[2].dim(0)), q[0].dim(1),
                   q.attributes.int_or("output_height", 1),
                   q.attributes.int_or("output_width", 1)});
}

Types max_roi_pool(const Query& q) {
  const Ints pooled = q.attributes.ints_or("pooled_shape", {});
  q.expect(pooled.size() == 2, "the pooled shape must be a height and a width");
  return q.result({q[1].dim(0), q[0].dim(1), pooled[0], pooled[1]});
}

Types max_unpool(const Query& q) {
  if (q[2]) return q.result(q.list(2, "output_shape", kAnySize));
  const Ints kernel = q.attributes.ints_or("kernel_shape", {});
  const size_t count = kernel.size();
  const Ints strides = q.attributes.ints_or("strides", Ints(count, 1));
  const Ints pads = q.attributes.ints_or("pads", Ints(2 * count, 0));
  Dims shape = q[0].shape();
  q.expect(shape.size() == count + 2 && strides.size() == count && pads.size() == 2 * count,
           "the kernel, strides and pads must cover each spatial axis");
  for (size_t i = 0; i < count; ++i)
    shape[i + 2] = (shape[i + 2] - 1) * strides[i] + kernel[i] - pads[i] - pads[i + count];
  return q.result(shape);
}

Types col_to_image(const Query& q) {
  const Dims sides = q.list(2, "block_shape", {1, Interval::kMax});
  const Dim block = product(sides);
  q.expect(!known_le(block, 0), "the block is empty");
  Dims shape = q.list(1, "image_shape", kAnySize);
  q.expect(shape.size() == sides.size(), "the image and the block differ in rank");
  shape.insert(shape.begin(), {q[0].dim(0), floor_div(q[0].dim(1), block)});
  return q.result(shape);
}

// The last axis holds the real part, and the imaginary one if there is any.
Types dft(const Query& q) {
  const int64_t rank = q[0].rank();
  q.expect(rank >= 2, "the signal needs an axis besides the last");
  const Ints axes = q.has_list(2, "axis") ? q.axes(2, "axis", rank) : Ints{rank - 2};
  q.expect(axes.size() == 1, "the axis must be one number");
  const bool one_sided = q.attributes.int_or("onesided", 0) != 0;
  const bool gives_reals = one_sided && q.attributes.int_or("inverse", 0) != 0;
  Dims shape = q[0].shape();
  Dim& length = shape[axes[0]];
  if (gives_reals) length = (length - 1) * 2;
  if (q[1]) length = one_size(q, 1, "dft_length");
  if (one_sided && !gives_reals) length = floor_div(length, 2) + 1;
  shape.back() = gives_reals ? 1 : 2;
  return q.result(shape);
}

Types stft(const Query& q) {
  const Dim step = one_size(q, 1, "frame_step");
  q.expect(!known_le(step, 0), "the step must be positive");
  const Dim frame = q[3] ? one_size(q, 3, "frame_length") : q[2] ? q[2].dim(0) : q[0].dim(1);
  const Dim bins = q.attributes.int_or("onesided", 1) != 0 ? floor_div(frame, 2) + 1 : frame;
  return q.result({q[0].dim(0), floor_div(q[0].dim(1) - frame, step) + 1, bins, 2});
}

}  // namespace opcast::type_rules
