#include "aten/parts/attention.h"

#include <algorithm>

#include "aten/parts/numerics.h"
#include "formulas/windows.h"

namespace opcast {
namespace {

constexpr double kBlocked = -kInfinity;

// Gives each head of the query the head of `x` that its group shares.
Value repeat_heads(Value x, Value query) {
  if (x.rank() < 3 || query.rank() < 3) return x;
  const Dim& heads = query.dim(-3);
  if (x.dim(-3) == 1 || !known_lt(x.dim(-3), heads)) return x;
  const Dims tail = trailing_sizes(x, 2);
  const Dims grouped = joined({floor_div(heads, x.dim(-3))}, tail);
  return reshape(expand(unsqueeze(x, {-3}), grouped),
                 joined(joined(leading_sizes(x, 3), {heads}), tail));
}

Value with_rank(Value x, int64_t rank) { return unsqueeze(x, axis_range(0, rank - x.rank())); }

// Merges the axes before the last three, once they are broadcast to `batch`.
Value with_one_batch_axis(Value x, const Dims& batch) {
  const Dims tail = trailing_sizes(x, 3);
  const Dims own = leading_sizes(x, 3);
  // Two dynamic sizes are taken to be equal, as they are when PyTorch captures the call.
  bool grows = false;
  for (size_t i = 0; i < own.size(); ++i) grows |= own[i] == 1 && !(batch[i] == 1);
  if (grows) x = expand(x, joined(batch, tail));
  return own.size() == 1 ? x : reshape(x, joined({product(batch)}, tail));
}

bool fits_attention_op(const AttentionOperands& in) {
  if (in.query.numel() == 0 || in.key.numel() == 0 || in.value.numel() == 0) return false;
  // Runtimes take a scale of 0 to mean the default, and its square root is taken.
  if (in.scale.value_or(1) <= 0) return false;
  const auto heads = [](Value x) { return x.rank() >= 3 ? x.dim(-3) : Dim(1); };
  if (known_different(heads(in.key), heads(in.value))) return false;
  if (in.mask && known_lt(heads(in.query), heads(in.mask))) return false;
  return !(heads(in.query) == 1) || heads(in.key) == 1;
}

}  // namespace

Value attention_scores(const AttentionOperands& in) {
  const Value query = widened(in.query);
  const Value scores = matmul(query, swap_axes(repeat_heads(widened(in.key), query), -1, -2));
  if (in.scale) return scores * *in.scale;
  return scores / sqrt(cast(query.builder().size(max(query.dim(-1), 1)), scores.dtype()));
}

Value masked_scores(Value scores, const AttentionOperands& in) {
  if (in.is_causal) {
    Builder& b = scores.builder();
    const Value past = less_equal(iota(b, scores.dim(-1)), iota_along(b, scores.dim(-2), 0, 2));
    scores = where(past, scores, kBlocked);
  }
  if (!in.mask) return scores;
  if (in.mask.dtype() == DType::Bool) return where(in.mask, scores, kBlocked);
  return scores + cast(in.mask, scores.dtype());
}

Value attention_weights(Value masked) {
  if (masked.numel() == 0) return masked;
  const int64_t keys = masked.rank() - 1;
  const Value blind = equal(reduce_max(masked, {keys}, true), kBlocked);
  return where(blind, 0, emit(Op::Softmax, {masked}, {{"axis", keys}}));
}

Value weighted_values(Value weights, const AttentionOperands& in) {
  return matmul(weights, repeat_heads(cast(in.value, weights.dtype()), weights));
}

Value attend(const AttentionOperands& in) {
  const DType dtype = in.query.dtype();
  require(std::min({in.query.rank(), in.key.rank(), in.value.rank()}) >= 2,
          "query, key and value need a length and a feature axis");
  if (!fits_attention_op(in)) {
    const Value weights = attention_weights(masked_scores(attention_scores(in), in));
    return cast(weighted_values(weights, in), dtype);
  }
  const int64_t result_rank = std::max({in.query.rank(), in.key.rank(), in.value.rank()});
  const int64_t rank = std::max<int64_t>(result_rank, 4);
  Values operands{with_rank(in.query, rank), with_rank(in.key, rank), with_rank(in.value, rank)};
  Dims batch = leading_sizes(operands[0], 3);
  for (const Value operand : operands) {
    for (int64_t i = 0; i < rank - 3; ++i) batch[i] = batch[i] == 1 ? operand.dim(i) : batch[i];
  }
  const Dims shape = joined(batch, {operands[0].dim(-3), in.query.dim(-2), in.value.dim(-1)});
  for (Value& operand : operands) operand = with_one_batch_axis(operand, batch);
  if (in.mask) {
    require(in.mask.rank() <= rank, "the mask has more axes than the scores");
    const Value mask = in.mask.dtype() == DType::Bool ? in.mask : cast(in.mask, dtype);
    operands.push_back(rank == 4 ? mask : with_one_batch_axis(with_rank(mask, rank), batch));
  }
  Attributes attributes;
  if (in.scale) attributes.set("scale", *in.scale);
  if (in.is_causal) attributes.set("is_causal", 1);
  const Value result = emit(Op::Attention, operands, attributes);
  return rank > 4 ? reshape(result, shape) : squeeze(result, axis_range(0, rank - result_rank));
}

Value split_heads(Value x, const Dim& heads) {
  require(x.rank() == 3 && !known_le(heads, 0), "expected three axes and at least one head");
  return swap_axes(reshape(x, {x.dim(0), x.dim(1), heads, floor_div(x.dim(2), heads)}), 1, 2);
}

Value merge_heads(Value x) {
  return reshape(swap_axes(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

}  // namespace opcast
