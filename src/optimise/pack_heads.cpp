#include "optimise/pack_heads.h"

#include <optional>

#include "builder/ops.h"
#include "optimise/match.h"
#include "optimise/pattern.h"
#include "optimise/survey.h"

namespace opcast {
namespace {

using namespace pattern;

constexpr Slot kHeads{0}, kSeesAKey{1}, kZero{2}, kGuarded{3}, kTransposed{4};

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

// The heads of an Attention node, merged again. The legaliser may have zeroed the queries that see
// no key.
Pattern merged_heads() {
  const Pattern attention = node(Op::Attention).used_once().as(kHeads);
  const Pattern guarded = node(Op::Where, {kSeesAKey, attention, kZero}).used_once().as(kGuarded);
  return node(kKeepsOrder,
              {node(Op::Transpose, {either({guarded, attention})}).used_once().as(kTransposed)});
}

bool can_pack(const Match& m) {
  const Value heads = m[kHeads];
  const Value sees = m[kSeesAKey];
  const bool guards_whole_queries =
      !sees || (sees.rank() == 4 && sees.dim(1) == 1 && sees.dim(3) == 1 && m[kZero].rank() == 0 &&
                m[kGuarded].shape() == heads.shape());
  return guards_whole_queries && permutation_of(m.producer(kTransposed)) == Ints{0, 2, 1, 3} &&
         m.producer(kHeads).outputs.size() == 1 && heads.rank() == 4 &&
         m.root().shape() == packed_shape(heads);
}

Value packed_attention(const Match& m) {
  const Node& attention = m.producer(kHeads);
  m.root().builder().set_origin(attention.origin);
  Values inputs = attention.inputs;
  for (size_t i = 0; i < 3; ++i) {
    inputs[i] = packed(inputs[i]);
    if (!inputs[i]) return {};
  }
  Attributes attributes = attention.attributes;
  attributes.set("q_num_heads", attention.input(0).dim(1).value());
  attributes.set("kv_num_heads", attention.input(1).dim(1).value());
  const Value result = emit(Op::Attention, inputs, attributes, m.root().type());
  return m[kGuarded] ? where(squeeze(m[kSeesAKey], {1}), result, m[kZero]) : result;
}

// Heads that were only split and rotated, as they are on their way into a fused decoder's
// attention.
const Fusion kMergedHeads = {
    .pattern = node(kKeepsOrder, {node(Op::Transpose, {kHeads}).as(kTransposed)}),
    .condition =
        [](const Match& m) {
          return permutation_of(m.producer(kTransposed)) == Ints{0, 2, 1, 3} &&
                 m.root().shape() == packed_shape(m[kHeads]);
        },
    .result = [](const Match& m) { return packed(m[kHeads]); }};

const Fusion kPackedAttention = {
    .pattern = merged_heads(), .condition = can_pack, .result = packed_attention};

}  // namespace

void pack_attention_heads(Graph& graph, Diagnostics& diagnostics) {
  if (!has_op(graph, Op::Attention) && !has_op(graph, Op::Custom)) return;
  Builder builder(graph, diagnostics, Builder::SizeMode::Concrete);
  builder.rewrite([&](const Node& node) -> std::optional<Values> {
    if (!has_trait(node.op, kKeepsOrder)) return std::nullopt;
    const OriginPtr origin = builder.origin();
    Value result = fuse(kPackedAttention, node.output());
    if (!result) result = fuse(kMergedHeads, node.output());
    builder.set_origin(origin);
    if (!result) return std::nullopt;
    return Values{result};
  });
}

}  // namespace opcast
