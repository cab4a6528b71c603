// Recognises rotary embeddings.
#include <algorithm>
#include <optional>

#include "builder/ops.h"
#include "optimise/match.h"
#include "optimise/pattern.h"
#include "optimise/rewrites.h"

namespace opcast {
namespace {

using namespace pattern;

constexpr Slot kX{0}, kFront{1}, kBack{2}, kTurned{3}, kCosines{4}, kSines{5};

// Whether the node looks up or slices a table without touching its last axis.
bool picks_rows(const Node& node) {
  if (node.op != Op::Gather && node.op != Op::Slice) return false;
  const std::optional<Ints> axes = node.op == Op::Gather ? Ints{node.attributes.int_or("axis", 0)}
                                                         : constant_ints(node.input(3));
  const int64_t rank = node.input(0).rank();
  const auto is_last = [&](int64_t axis) { return wrap_axis(axis, rank) == rank - 1; };
  return axes && std::ranges::none_of(*axes, is_last);
}

// One half of a table whose last axis holds the same numbers twice, or null.
Value repeated_half(Value table, int depth = 0) {
  if (!table->producer || table.rank() == 0 || depth == kLookBack) return {};
  const Node& node = *table->producer;
  if (const Tensor* values = table.constant()) {
    constexpr int64_t kMostCompared = 1 << 20;
    const int64_t half = values->shape().back() / 2;
    if (values->numel() > kMostCompared) return {};
    const Tensor front = values->sliced(-1, 0, half);
    if (front.floats() != values->sliced(-1, half, half).floats()) return {};
    return table.builder().constant(front, table->name);
  }
  if (node.op == Op::Concat) {
    const bool is_twice = node.inputs.size() == 2 && node.input(0) == node.input(1) &&
                          node.input(0).dim(-1) * 2 == table.dim(-1);
    return is_twice ? node.input(0) : Value();
  }
  if ((has_trait(node.op, kKeepsOrder) || node.op == Op::Expand) && node.input(0).rank() > 0 &&
      node.input(0).dim(-1) == table.dim(-1)) {
    const Value half = repeated_half(node.input(0), depth + 1);
    if (!half) return {};
    Dims shape = table.shape();
    shape.back() = half.dim(-1);
    return node.op == Op::Expand ? expand(half, shape) : reshape_simply(half, shape);
  }
  if (picks_rows(node)) {
    Values inputs = node.inputs;
    inputs[0] = repeated_half(inputs[0], depth + 1);
    if (!inputs[0]) return {};
    Type type = table.type();
    type.shape.back() = inputs[0].dim(-1);
    return emit(node.op, inputs, node.attributes, type);
  }
  if (!has_trait(node.op, kElementwise)) return {};
  Values inputs = node.inputs;
  for (Value& input : inputs) {
    if (input.rank() == 0 || input.dim(-1) == 1) continue;
    input = repeated_half(input, depth + 1);
    if (!input) return {};
  }
  return with_inputs(node, inputs);
}

// A table that broadcasts over the heads of `x`, as the op takes it: [batch, positions, half].
Value rotary_table(Value table, Value x) {
  Dims shape = table.shape();
  if (shape.size() < 2 || shape.size() > 4) return {};
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  if (shape[1] != 1 || shape[2] != x.dim(2) || shape[3] != x.dim(3)) return {};
  const Value half = repeated_half(table);
  if (!half) return {};
  return expand(reshape_simply(half, {shape[0], shape[2], half.dim(-1)}),
                {x.dim(0), x.dim(2), half.dim(-1)});
}

// Whether the front and the back are the halves of x's last axis, and are joined along it again.
bool turns_halves(const Match& m) {
  const Value x = m[kX];
  const std::optional<Part> front = as_part(m[kFront]);
  const std::optional<Part> back = as_part(m[kBack]);
  return x.rank() == 4 && m[kTurned].shape() == x.shape() &&
         m.producer(kTurned).inputs.size() == 2 && front && back && front->whole == x &&
         back->whole == x && front->axis == 3 && back->axis == 3 && front->start == 0 &&
         back->start == front->length && back->length == front->length;
}

const Fusion kRotaryEmbedding = {
    .pattern = kX * kCosines + node(Op::Concat, {-kBack, kFront}).as(kTurned) * kSines,
    .condition =
        [](const Match& m) {
          return is_float(m[kX].dtype()) && m[kX].type() == m.root().type() && turns_halves(m);
        },
    .result =
        [](const Match& m) {
          const Value cosines = rotary_table(m[kCosines], m[kX]);
          const Value sines = cosines ? rotary_table(m[kSines], m[kX]) : Value();
          return sines ? emit(Op::RotaryEmbedding, {m[kX], cosines, sines}) : Value();
        }};

}  // namespace

Value recognise_rotary_embedding(const Node& node) { return fuse(kRotaryEmbedding, node.output()); }

}  // namespace opcast
