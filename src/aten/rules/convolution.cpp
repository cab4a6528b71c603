// Convolutions, and the ops that move patches of an image.
#include <algorithm>
#include <functional>
#include <optional>

#include "aten/parts/spatial.h"

namespace opcast {
namespace {

// Only "same" padding needs the size of a kernel that is computed.
std::optional<Ints> fixed_kernel(const Call& c) {
  const Value weight = c.tensor("weight");
  const Dims sizes = trailing_sizes(weight, weight.rank() - 2);
  const bool pads_to_same = c["padding"].is(Arg::Kind::String) && c["padding"].string() == "same";
  if (!is_static(sizes) && !pads_to_same) return std::nullopt;
  return static_values(sizes);
}

Attributes attributes_of(const Call& c, const Sliding& sliding) {
  require(c["groups"].integer() > 0, "the number of groups must be positive");
  Attributes attributes = sliding.attributes();
  attributes.set("group", c["groups"].integer());
  if (!fixed_kernel(c)) attributes.erase("kernel_shape");
  return attributes;
}

// Runtimes take an output padding only below the stride; PyTorch also below the dilation.
Value transposed_with_long_margin(const Call& c, Value x, Sliding sliding, const Ints& extra) {
  Dims margins = {0, 0};
  for (int64_t i = 0; i < sliding.rank(); ++i) {
    margins.emplace_back(std::max<int64_t>(extra[i] - sliding.after[i], 0));
    sliding.after[i] = std::max<int64_t>(sliding.after[i] - extra[i], 0);
  }
  const Attributes attributes = attributes_of(c, sliding);
  const Value spread = emit(Op::ConvTranspose, {x, c.tensor("weight")}, attributes);
  const Value result = pad(spread, Dims(margins.size(), Dim(0)), margins);
  return c.has("bias") ? result + per_channel(c.tensor("bias"), x.rank()) : result;
}

// Models that give each sample a kernel of its own fold the batch into the groups, which Conv
// takes only as a constant.
Value convolve_dynamic_groups(const Call& c, Value x, Value weight) {
  const int64_t rank = weight.rank() - 2;
  const Dim groups = c["groups"].dim();
  const Dim taps = product(trailing_sizes(weight, rank + 1));
  const Value patches =
      extract_patches(x, sliding_of(c, static_values(trailing_sizes(weight, rank))));
  const Dims counts = trailing_sizes(patches, rank);
  const Value products = matmul(reshape(weight, {groups, floor_div(weight.dim(0), groups), taps}),
                                reshape(patches, {x.dim(0), groups, taps, product(counts)}));
  const Value y = reshape(products, joined({x.dim(0), weight.dim(0)}, counts));
  return c.has("bias") ? y + per_channel(c.tensor("bias"), x.rank()) : y;
}

Value convolve(const Call& c, bool transposed) {
  const Value weight = c.tensor("weight");
  const int64_t rank = weight.rank() - 2;
  const Batched input(c.self(), rank);
  if (!transposed && !c["groups"].is_constant_number()) {
    return input.restore(convolve_dynamic_groups(c, input.get(), weight));
  }
  const Sliding sliding = sliding_of(c, fixed_kernel(c).value_or(Ints(rank, 1)));
  Attributes attributes = attributes_of(c, sliding);
  if (transposed) {
    const Ints extra = per_axis(c["output_padding"], rank, {0});
    if (!std::ranges::equal(extra, sliding.strides, std::less()))
      return input.restore(transposed_with_long_margin(c, input.get(), sliding, extra));
    if (extra != Ints(rank, 0)) attributes.set("output_padding", extra);
  }
  Values operands{input.get(), weight};
  if (c.has("bias")) operands.push_back(c.tensor("bias"));
  return input.restore(emit(transposed ? Op::ConvTranspose : Op::Conv, operands, attributes));
}

// The input is [time, batch, channels] and the weight [width, in, out].
Arg lower_conv_tbc(const Call& c) {
  const Value result =
      c.call("conv1d", {transpose(c.self(), {1, 2, 0}), transpose(c.tensor("weight"), {2, 1, 0}),
                        c["bias"], Ints{1}, c["pad"].ints()});
  return transpose(result, {2, 0, 1});
}

Arg lower_im2col(const Call& c) {
  const Sliding sliding = sliding_of(c, per_axis(c["kernel_size"], 2));
  const Batched input(c.self(), 2);
  const Value patches = extract_patches(input.get(), sliding);
  return input.restore(
      reshape(patches, {patches.dim(0), patches.dim(1) * patches.dim(2) * patches.dim(3),
                        patches.dim(4) * patches.dim(5)}));
}

Arg lower_col2im(const Call& c) {
  const Sliding sliding = sliding_of(c, per_axis(c["kernel_size"], 2));
  const Batched input(c.self(), 1);
  const Value x = input.get();
  const Dims sizes = c["output_size"].dims();
  require(sizes.size() == 2, "the output size needs a height and a width");
  const Dims kernel = to_dims(sliding.kernel);
  const Dims shape = joined(joined({x.dim(0), floor_div(x.dim(1), product(kernel))}, kernel),
                            sliding.counts(sizes));
  const DType wide = x.dtype() == DType::Bool ? DType::I32 : compute_type(x.dtype());
  return input.restore(cast(overlap_add(reshape(cast(x, wide), shape), sliding, sizes), x.dtype()));
}

Arg lower_pixel_shuffle(const Call& c) {
  const Value x = c.self();
  const int64_t factor = c["upscale_factor"].integer();
  require(factor > 0, "the factor must be positive");
  const Dims batch = leading_sizes(x, 3);
  const Value images = reshape(x, joined({product(batch)}, trailing_sizes(x, 3)));
  const Value result = emit(Op::DepthToSpace, {images}, {{"blocksize", factor}, {"mode", "CRD"}});
  return reshape(result, joined(batch, trailing_sizes(result, 3)));
}

// SpaceToDepth would order the new channels differently.
Arg lower_pixel_unshuffle(const Call& c) {
  const Value x = c.self();
  const int64_t factor = c["downscale_factor"].integer();
  require(factor > 0, "the factor must be positive");
  const Dim height = floor_div(x.dim(-2), factor);
  const Dim width = floor_div(x.dim(-1), factor);
  const Value blocks = reshape(x, {product(leading_sizes(x, 2)), height, factor, width, factor});
  return reshape(transpose(blocks, {0, 2, 4, 1, 3}),
                 joined(leading_sizes(x, 3), {x.dim(-3) * factor * factor, height, width}));
}

Arg lower_channel_shuffle(const Call& c) {
  const Value x = c.self();
  const Dim groups = c["groups"].dim();
  require(x.rank() > 2 && !known_le(groups, 0), "expected spatial axes and at least one group");
  const Value grouped = reshape(
      x, joined({x.dim(0), groups, floor_div(x.dim(1), groups)}, trailing_sizes(x, x.rank() - 2)));
  return reshape(swap_axes(grouped, 1, 2), x.shape());
}

}  // namespace

void add_convolution_rules(LoweringRules& rules) {
  rules.add({"conv1d", "conv2d", "conv3d", "convolution", "_convolution", "_convolution_mode"},
            [](const Call& c) { return convolve(c, c.flag("transposed")); });
  rules.add({"conv_transpose1d", "conv_transpose2d", "conv_transpose3d"},
            [](const Call& c) { return convolve(c, true); });
  rules.add("conv_tbc", lower_conv_tbc);
  rules.add("im2col", lower_im2col);
  rules.add("col2im", lower_col2im);
  rules.add("pixel_shuffle", lower_pixel_shuffle);
  rules.add("pixel_unshuffle", lower_pixel_unshuffle);
  rules.add({"channel_shuffle", "native_channel_shuffle"}, lower_channel_shuffle);
}

}  // namespace opcast
