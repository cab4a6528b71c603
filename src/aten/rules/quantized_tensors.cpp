// Making quantized tensors, and the ordinary ops that take them. Those that compute become
// DequantizeLinear, the float op, and QuantizeLinear, which runtimes fuse into integer kernels.
#include <utility>

#include "aten/parts/quantization.h"
#include "aten/rule.h"

namespace opcast {
namespace {

Quantized per_tensor_parts(Value x) {
  Quantized parts = quantized_parts(x);
  require(parts.axis < 0, "it takes only tensors that are quantized per tensor");
  return parts;
}

Arg with_first_argument(const Call& c, Arg first) {
  Args arguments = c.arguments();
  arguments.at(0) = std::move(first);
  return apply_rule(Call(c.builder(), c.schema(), std::move(arguments)));
}

// Moving elements around needs no arithmetic.
Arg on_integers(const Call& c) {
  Quantized parts = per_tensor_parts(c.self());
  const Arg moved = with_first_argument(c, parts.integers);
  Values results;
  for (const Value integers : moved.tensors()) {
    parts.integers = integers;
    results.push_back(as_quantized(parts));
  }
  return moved.is_list() ? Arg(results) : Arg(results.at(0));
}

Arg in_own_scheme(const Call& c) {
  const Quantized parts = per_tensor_parts(c.self());
  const Arg real = with_first_argument(c, dequantize(parts));
  if (!real.is_list()) return quantize(real.tensor(), parts);
  Args values_and_indices = real.items();
  values_and_indices.at(0) = quantize(values_and_indices[0].tensor(), parts);
  return values_and_indices;
}

// A bounded activation spreads its range, from `low` to 1, over the 256 steps.
Rule in_fixed_scheme(double low) {
  return [low](const Call& c) -> Arg {
    const Quantized parts = per_tensor_parts(c.self());
    const DType stored = parts.integers.dtype();
    require(byte_size(stored) == 1, "it takes only 8-bit tensors");
    const int64_t zero_point = lowest_integer(stored) + (low < 0 ? 128 : 0);
    return quantize(with_first_argument(c, dequantize(parts)).tensor(),
                    make_scheme(c.builder(), (1 - low) / 256, zero_point, stored));
  };
}

Arg in_first_scheme(const Call& c) {
  Values parts = c.at(0).tensors();
  const Quantized first = per_tensor_parts(parts.at(0));
  for (Value& part : parts) part = dequantize(part);
  return quantize(with_first_argument(c, parts).tensor(), first);
}

Arg on_real_values(const Call& c) {
  Args arguments = c.arguments();
  for (Arg& argument : arguments) {
    if (argument.is_tensor()) argument = dequantize(argument.tensor());
  }
  return apply_rule(Call(c.builder(), c.schema(), std::move(arguments)));
}

void add_conversions(LoweringRules& rules) {
  rules.add("quantize_per_tensor", [](const Call& c) -> Arg {
    return quantize(c.self(), make_scheme(c.builder(), c["scale"], c["zero_point"],
                                          stored_type(c["dtype"].dtype())));
  });
  rules.add("quantize_per_channel", [](const Call& c) -> Arg {
    require(!is_float(c.tensor("zero_points").dtype()), "its zero points are not integers");
    return quantize(c.self(),
                    make_scheme(c.builder(), c["scales"], c["zero_points"],
                                stored_type(c["dtype"].dtype()), c.axis("axis", c.self())));
  });
  rules.add("_make_per_tensor_quantized_tensor", [](const Call& c) -> Arg {
    Quantized parts = make_scheme(c.builder(), c["scale"], c["zero_point"], c.self().dtype());
    parts.integers = c.self();
    return as_quantized(parts);
  });
  rules.add("dequantize", [](const Call& c) -> Arg {
    Values real;
    for (const Value x : c.at(0).tensors()) real.push_back(cast(dequantize(x), DType::F32));
    return c.at(0).is_list() ? Arg(real) : Arg(real.at(0));
  });
  rules.add("int_repr", [](const Call& c) -> Arg { return quantized_parts(c.self()).integers; });
  rules.add("q_scale",
            [](const Call& c) { return Arg::scalar_from(per_tensor_parts(c.self()).scale); });
  rules.add("q_zero_point",
            [](const Call& c) { return Arg::scalar_from(per_tensor_parts(c.self()).zero_point); });
}

}  // namespace

void add_quantized_tensors_rules(LoweringRules& rules) {
  add_conversions(rules);
  rules.add_quantized({"alias",        "channel_shuffle",
                       "chunk",        "clone",
                       "contiguous",   "detach",
                       "expand",       "flatten",
                       "flip",         "index",
                       "index_select", "narrow",
                       "permute",      "pixel_shuffle",
                       "repeat",       "reshape",
                       "select",       "slice",
                       "split",        "split_with_sizes",
                       "squeeze",      "t",
                       "transpose",    "unbind",
                       "unflatten",    "unsqueeze",
                       "view",         "pixel_unshuffle"},
                      on_integers);
  rules.add_quantized({"dropout", "feature_dropout"}, [](const Call& c) -> Arg {
    require(!c.flag("train"), "it is in training mode", "call model.eval() before saving it");
    return c.self();
  });
  rules.add_quantized({"relu",
                       "relu6",
                       "hardtanh",
                       "clamp",
                       "leaky_relu",
                       "gelu",
                       "threshold",
                       "mean",
                       "max",
                       "min",
                       "max_pool1d",
                       "max_pool2d",
                       "max_pool3d",
                       "avg_pool1d",
                       "avg_pool2d",
                       "avg_pool3d",
                       "adaptive_avg_pool1d",
                       "adaptive_avg_pool2d",
                       "adaptive_avg_pool3d",
                       "upsample_nearest1d",
                       "upsample_nearest2d",
                       "upsample_nearest3d",
                       "upsample_bilinear2d",
                       "pad",
                       "constant_pad_nd",
                       "reflection_pad1d",
                       "reflection_pad2d",
                       "topk",
                       "sort"},
                      in_own_scheme);
  rules.add_quantized({"sigmoid", "hardsigmoid"}, in_fixed_scheme(0));
  rules.add_quantized({"tanh"}, in_fixed_scheme(-1));
  rules.add_quantized({"cat", "stack"}, in_first_scheme);
  rules.add_quantized({"eq", "ne", "lt", "le", "gt", "ge"}, on_real_values);
}

}  // namespace opcast
