// Attention, its rotary embedding, and the recurrent form.
#include <cmath>

#include "formulas/numerics.h"
#include "frontends/onnx/attending.h"
#include "frontends/onnx/call.h"

namespace opcast::onnx {
namespace {

// A mask may stop short of the last keys, which are then hidden.
Value covering_all_keys(const Call& c, Value mask, const Dim& keys) {
  constexpr int kShortMaskOpset = 24;
  if (!mask || mask.rank() == 0) return mask;
  const Dim& length = mask.dim(-1);
  const bool broadcasts = length == 1 && c.opset < kShortMaskOpset;
  if (length == keys || broadcasts || (!known_lt(length, keys) && !c[6])) return mask;
  if (is_integer(mask.dtype())) mask = cast(mask, c[0].dtype());
  Dims rest = mask.shape();
  rest.back() = keys - length;
  const double hidden = mask.dtype() == DType::Bool ? 0 : -kInfinity;
  return concat({mask, full(c.b, rest, hidden, mask.dtype())}, -1);
}

Values attention(const Call& c) {
  const auto operand = [&](size_t index, const char* count, Value past) {
    const Value now = heads_apart(c[index], c.attributes.int_or(count, 0));
    return past ? concat({past, now}, 2) : now;
  };
  Attending a{operand(0, "q_num_heads", {}), operand(1, "kv_num_heads", c[4]),
              operand(2, "kv_num_heads", c[5])};
  if (c.attributes.has("scale")) a.scale = c.attributes.at("scale").as_float();
  a.cap = c.attributes.float_or("softcap", 0);
  a.add_mask(covering_all_keys(c, c[3], a.key.dim(2)));

  Value offset = c.b.size(c[4] ? c[4].dim(2) : 0);
  if (c[6]) {
    const Value lengths = unsqueeze(c[6], {1, 2, 3});
    a.add_mask(less(iota(c.b, a.key.dim(2)), lengths));
    if (!c[4]) offset = lengths - a.query.dim(2);
  }
  a.add_window(offset, c.attributes.int_or("left_window_size", -1),
               c.flag("is_causal") ? 0 : c.attributes.int_or("right_window_size", -1));

  const auto as_given = [&](Value y) { return c[0].rank() == 3 ? heads_together(y) : y; };
  if (!c.wants(3)) return {as_given(a.result()), a.key, a.value};
  const Values stages = a.stages();
  const int64_t stage = c.attributes.int_or("qk_matmul_output_mode", 0);
  require(stage >= 0 && stage + 1 < std::ssize(stages), "its qk_matmul_output_mode is unknown");
  return {as_given(stages.back()), a.key, a.value, stages[stage]};
}

Values rotary_embedding(const Call& c) {
  const Value x = heads_apart(c[0], c.attributes.int_or("num_heads", 0));
  require(
      c[1].rank() == (c[3] ? 2 : 3) && c[2].rank() == c[1].rank() && (!c[3] || c[3].rank() == 2),
      "its tables do not fit its positions");
  const Value y = emit(Op::RotaryEmbedding, {x, c[1], c[2], c[3]},
                       c.only({"interleaved", "rotary_embedding_dim"}));
  return {c[0].rank() == 3 ? heads_together(y) : y};
}

// The state of each head is a matrix [keys, values], and one token after another updates it.
Values linear_attention(const Call& c) {
  const int64_t query_heads = c.integer("q_num_heads");
  const int64_t key_heads = c.integer("kv_num_heads");
  const int64_t stated = c.attributes.int_or("v_num_heads", 0);
  const int64_t heads = stated > 0 ? stated : key_heads;
  const int64_t output_heads = std::max(heads, query_heads);
  // As [length, batch, heads, depth].
  const auto by_time = [&](size_t index, const Dim& count) {
    return c[index] ? transpose(heads_apart(cast(c[index], DType::F32), count), {2, 0, 1, 3})
                    : Value();
  };
  const Value queries = repeated_heads(by_time(0, query_heads), output_heads, 2);
  const Value keys = repeated_heads(by_time(1, key_heads), heads, 2);
  const Value values = by_time(2, heads);
  const Value decays = c[4] ? exp(by_time(4, heads)) : Value();
  const Value rates = c[5] ? by_time(5, c[5].dim(2)) : Value();
  const Value first =
      c[3] ? cast(c[3], DType::F32)
           : full(c.b, {keys.dim(1), heads, keys.dim(3), values.dim(3)}, 0, DType::F32);
  const auto step = [&](Value time, const Values& carried) {
    const auto now = [&](Value x, int64_t axis) { return unsqueeze(gather(x, time, 0), {axis}); };
    Value state = decays ? carried[0] * now(decays, 3) : carried[0];
    Value update = now(values, 2);
    if (rates) update = (update - matmul(now(keys, 2), state)) * now(rates, 3);
    state = state + now(keys, 3) * update;
    LoopStep next{{state},
                  {squeeze(matmul(now(queries, 2), repeated_heads(state, output_heads)), {2})}};
    if (c.wants(2)) next.scanned.push_back(state);
    return next;
  };
  const Values results = loop(c.b, c.b.size(keys.dim(0)), {}, {first}, step);
  const double scale = c.attributes.float_or("scale", 0);
  const Value y =
      scale != 0 ? results[1] * scale : results[1] / sqrt(size_like(first, keys.dim(3)));
  const DType stored = c[c[3] ? 3 : 0].dtype();
  return {cast(heads_together(transpose(y, {1, 2, 0, 3})), c[0].dtype()), cast(results[0], stored),
          c.wants(2) ? cast(swap_axes(results[2], 0, 1), stored) : Value()};
}

}  // namespace

void add_attention_rules(Rules& rules) {
  rules.add("Attention", attention);
  rules.add("RotaryEmbedding", rotary_embedding);
  rules.add("LinearAttention", linear_attention);
}

}  // namespace opcast::onnx
