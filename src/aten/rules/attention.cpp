// Attention, and the fused layers of nn.MultiheadAttention and nn.TransformerEncoderLayer.
#include "aten/parts/attention.h"

#include "aten/rule.h"

namespace opcast {
namespace {

AttentionOperands operands_of(const Call& c) {
  AttentionOperands operands{c.tensor("query"),
                             c.tensor("key"),
                             c.tensor("value"),
                             c["attn_mask"].value_or(c["attn_bias"]).tensor(),
                             {},
                             c.flag("is_causal")};
  if (c["scale"].is_constant_number()) {
    operands.scale = c["scale"].number();
  } else if (c.has("scale")) {
    operands.query = operands.query * to_tensor(c.builder(), c["scale"], operands.query.dtype());
    operands.scale = 1;
  }
  return operands;
}

Value scores_of(const AttentionOperands& in) { return masked_scores(attention_scores(in), in); }

Value dropped_weights(const Call& c, const AttentionOperands& in) {
  return c.call("dropout", {attention_weights(scores_of(in)), c["dropout_p"], true});
}

Value lower_attention(const Call& c) {
  const AttentionOperands in = operands_of(c);
  if (c["dropout_p"].number() == 0) return attend(in);
  return cast(weighted_values(dropped_weights(c, in), in), in.query.dtype());
}

Arg lower_math_attention(const Call& c) {
  require(!c.has("dropout_mask"), "an explicit dropout mask is not supported");
  const AttentionOperands in = operands_of(c);
  const Value weights = dropped_weights(c, in);
  const DType dtype = in.query.dtype();
  return Args{cast(weighted_values(weights, in), dtype), cast(weights, dtype)};
}

Value log_normaliser(const Call& c) {
  const Value total = c.call("logsumexp", {scores_of(operands_of(c)), Ints{-1}});
  return where(less(total, -highest_float(total.dtype())), 0, total);
}

// The accelerators' kernels also return the state of their backward pass, which stays None.
Arg lower_kernel_attention(const Call& c) {
  Args results(c.schema().results.size());
  results.front() = lower_attention(c);
  return results;
}

// These layers mask the keys where `mask` is not zero; type 1 is [batch, keys].
Value visible_keys(const Call& c) {
  if (!c.has("mask")) return {};
  const Value visible = logical_not(cast(c.tensor("mask"), DType::Bool));
  const bool by_batch = c.has("mask_type") && c["mask_type"].integer() == 1;
  return by_batch && visible.rank() == 2 ? unsqueeze(visible, {1, 2}) : visible;
}

AttentionOperands projected(const Call& c, const Values& inputs, const Dim& heads) {
  const Dim width = c["embed_dim"].dim();
  Values parts;
  for (int64_t i = 0; i < 3; ++i) {
    const Value weight = narrow(c.tensor("qkv_weight"), 0, width * i, width);
    const Value bias = narrow(c.tensor("qkv_bias"), 0, width * i, width);
    parts.push_back(split_heads(c.call("linear", {inputs[i], weight, bias}), heads));
  }
  return {parts[0], parts[1], parts[2], visible_keys(c), {}, false};
}

Value project_output(const Call& c, Value heads) {
  return c.call("linear", {merge_heads(heads), c["proj_weight"], c["proj_bias"]});
}

Arg lower_multi_head_attention(const Call& c) {
  const AttentionOperands in =
      projected(c, {c.tensor("query"), c.tensor("key"), c.tensor("value")}, c["num_head"].dim());
  Value weights;
  if (c.flag("need_weights")) {
    weights = attention_weights(scores_of(in));
    if (c.flag("average_attn_weights")) weights = reduce_mean(weights, {1});
    weights = cast(weights, in.query.dtype());
  }
  return Args{project_output(c, attend(in)), weights};
}

Arg lower_encoder_layer(const Call& c) {
  const auto norm = [&](Value x, int layer) {
    return c.call("layer_norm", {x, Dims{x.dim(-1)}, c[cat("norm_weight_", layer)],
                                 c[cat("norm_bias_", layer)], c["eps"]});
  };
  const auto linear = [&](Value x, int layer) {
    return c.call("linear", {x, c[cat("ffn_weight_", layer)], c[cat("ffn_bias_", layer)]});
  };
  const auto self_attention = [&](Value x) {
    return project_output(c, attend(projected(c, {x, x, x}, c["num_heads"].dim())));
  };
  const auto feed_forward = [&](Value x) {
    return linear(c.call(c.flag("use_gelu") ? "gelu" : "relu", {linear(x, 1)}), 2);
  };
  Value x = c.tensor("src");
  if (c.flag("norm_first")) {
    x = x + self_attention(norm(x, 1));
    return x + feed_forward(norm(x, 2));
  }
  x = norm(x + self_attention(x), 1);
  return norm(x + feed_forward(x), 2);
}

}  // namespace

void add_attention_rules(LoweringRules& rules) {
  rules.add("scaled_dot_product_attention", lower_attention);
  rules.add("_scaled_dot_product_attention_math", lower_math_attention);
  rules.add("_scaled_dot_product_flash_attention_for_cpu", [](const Call& c) {
    return Args{lower_attention(c), log_normaliser(c)};
  });
  rules.add({"_scaled_dot_product_efficient_attention", "_scaled_dot_product_cudnn_attention",
             "_scaled_dot_product_flash_attention."},
            lower_kernel_attention);
  rules.add("_native_multi_head_attention", lower_multi_head_attention);
  rules.add("_transformer_encoder_layer_fwd", lower_encoder_layer);
}

}  // namespace opcast
