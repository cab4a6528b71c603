#include "optimise/pack_heads.h"

#include <optional>

#include "builder/ops.h"
#include "optimise/match.h"
#include "optimise/survey.h"

namespace opcast {
namespace {

// [batch, heads, length, depth] as [batch, length, heads * depth], for `copies` such tensors.
Dims packed_shape(Value heads, int64_t copies = 1) {
  return {heads.dim(0), heads.dim(2), heads.dim(1) * heads.dim(3) * copies};
}

// What was reshaped and then transposed by `order` to give the value, if it has `shape`.
Value before_layout(Value value, const Ints& order, const Dims& shape) {
  const Node* transposed = value.produced_by(Op::Transpose);
  if (!transposed || permutation_of(*transposed) != order) return {};
  const Node* reshaped = transposed->input(0)->producer;
  if (!reshaped || !has_trait(reshaped->op, kKeepsOrder) || reshaped->input(0).shape() != shape)
    return {};
  return reshaped->input(0);
}

// The tensor whose last axis was split into these heads, or null.
Value packed(Value heads) {
  if (!heads.dim(1).is_static() || !heads.dim(3).is_static()) return {};
  if (const Node* rotary = sole_use_of(heads, Op::RotaryEmbedding)) {
    Values inputs = rotary->inputs;
    inputs[0] = rotary->input(0).produced_by(Op::RotaryEmbedding) ? Value() : packed(inputs[0]);
    if (!inputs[0]) return {};
    Attributes attributes = rotary->attributes;
    attributes.set("num_heads", heads.dim(1).value());
    return emit(Op::RotaryEmbedding, inputs, attributes, inputs[0].type());
  }
  if (const Node* select = heads->producer; select && selects_slab(*select)) {
    const Value slabs = select->input(0);
    const int64_t index = select->input(1).constant()->ints().front();
    if (slabs.dim(0) != 3 || index < 0 || index > 2) return {};
    const Value joint = before_layout(slabs, {2, 0, 3, 1, 4}, packed_shape(heads, 3));
    if (!joint) return {};
    return split(joint, 2, Dims(3, heads.dim(1) * heads.dim(3)))[static_cast<size_t>(index)];
  }
  return before_layout(heads, {0, 2, 1, 3}, packed_shape(heads));
}

// Looks back from the reshape that merges the heads again.
Value packed_attention(const Node& merge) {
  const Node* transposed = sole_use_of(merge.input(0), Op::Transpose);
  if (!transposed || permutation_of(*transposed) != Ints{0, 2, 1, 3}) return {};
  Value heads = transposed->input(0);
  // The legaliser zeroes the queries that may see no key.
  const Node* guard = sole_use_of(heads, Op::Where);
  if (guard) {
    const Value sees = guard->input(0);
    if (sees.rank() != 4 || sees.dim(1) != 1 || sees.dim(3) != 1 || guard->input(2).rank() != 0 ||
        guard->input(1).shape() != heads.shape()) {
      return {};
    }
    heads = guard->input(1);
  }
  const Node* attention = sole_use_of(heads, Op::Attention);
  if (!attention || attention->outputs.size() != 1 || heads.rank() != 4 ||
      merge.output().shape() != packed_shape(heads)) {
    return {};
  }
  merge.output().builder().set_origin(attention->origin);
  Values inputs = attention->inputs;
  for (size_t i = 0; i < 3; ++i) {
    inputs[i] = packed(inputs[i]);
    if (!inputs[i]) return {};
  }
  Attributes attributes = attention->attributes;
  attributes.set("q_num_heads", attention->input(0).dim(1).value());
  attributes.set("kv_num_heads", attention->input(1).dim(1).value());
  const Value result = emit(Op::Attention, inputs, attributes, merge.output().type());
  return guard ? where(squeeze(guard->input(0), {1}), result, guard->input(2)) : result;
}

}  // namespace

void pack_attention_heads(Graph& graph, Diagnostics& diagnostics) {
  if (!has_op(graph, Op::Attention)) return;
  Builder builder(graph, diagnostics, Builder::SizeMode::Concrete);
  builder.rewrite([&](const Node& node) -> std::optional<Values> {
    if (!has_trait(node.op, kKeepsOrder)) return std::nullopt;
    const OriginPtr origin = builder.origin();
    const Value result = packed_attention(node);
    builder.set_origin(origin);
    if (!result) return std::nullopt;
    return Values{result};
  });
}

}  // namespace opcast
