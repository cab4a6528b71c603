// onnxruntime's own attention operators, for targets that lack them.
#include "frontends/onnx/attending.h"
#include "frontends/onnx/call.h"

namespace opcast::onnx {
namespace {

void require_absent(const Call& c, size_t first_input, std::initializer_list<const char*> flags) {
  if (c.inputs.size() > first_input)
    decline(cat("opcast has no standard form of it with input ", c.inputs.size() - 1));
  for (const char* name : flags) {
    if (c.attributes.int_or(name, 0) > 0)
      decline(cat("opcast has no standard form of it with ", name));
  }
}

std::optional<double> scale_of(const Call& c) {
  const double scale = c.attributes.float_or("scale", 0);
  return scale != 0 ? std::optional(scale) : std::nullopt;
}

// The mask is each row's length, or else ones and zeros. A hidden score is lowered, not removed.
void add_padding_mask(const Call& c, Value mask, Attending& a) {
  if (!mask) return;
  const Dim& batch = a.query.dim(0);
  require(mask.rank() > 0 && mask.rank() < 4 && (mask.rank() > 1 || !known_lt(batch, mask.dim(0))),
          "opcast has no standard form of it with this kind of mask");
  Value seen = mask.rank() == 1
                   ? less(iota(c.b, a.key.dim(2)), unsqueeze(cast(mask, DType::I64), {1}))
                   : greater(mask, 0);
  seen = unsqueeze(seen, seen.rank() == 2 ? Ints{1, 2} : Ints{1});
  a.add_mask(where(
      seen, 0, c.b.scalar(c.attributes.float_or("mask_filter_value", -10000), a.query.dtype())));
}

Value attend(const Call& c, Attending& a, Value padding, Value bias) {
  a.scale = scale_of(c);
  add_padding_mask(c, padding, a);
  a.add_mask(bias);
  if (c.flag("unidirectional")) a.add_window(c.b.size(a.key.dim(2) - a.query.dim(2)), -1, 0);
  return heads_together(a.result());
}

// Operands 1 and 2 are the projection's weight and bias. `past` holds both keys and values.
Values attend_projected(const Call& c, Value product, Value padding, Value past, Value bias) {
  const Value projected = c[2] ? product + c[2] : product;
  const int64_t third = c[1].dim(1).value() / 3;
  const Ints widths = c.attributes.ints_or("qkv_hidden_sizes", Ints(3, third));
  require(widths.size() == 3, "it needs the widths of the query, the key and the value");
  Values parts = split(projected, 2, to_dims(widths));
  for (int64_t i = 0; i < 3; ++i) {
    parts[i] = heads_apart(parts[i], c.integer("num_heads"));
    if (past && i > 0) parts[i] = concat({select(past, 0, i - 1), parts[i]}, 2);
  }
  Attending a{parts[0], parts[1], parts[2]};
  return {attend(c, a, padding, bias), c.wants(1) ? stack({a.key, a.value}, 0) : Value()};
}

Values projecting_attention(const Call& c) {
  require_absent(c, 6, {"do_rotary", "past_present_share_buffer"});
  return attend_projected(c, matmul(c[0], c[1]), c[3], c[4], c[5]);
}

Values quantised_attention(const Call& c) {
  require_absent(c, 9, {"do_rotary", "past_present_share_buffer"});
  const Value sums = cast(emit(Op::MatMulInteger, {c[0], c[1], c[6], c[7]}), c[3].dtype());
  return attend_projected(c, sums * (c[3] * c[4]), c[5], c[8], Value());
}

Values multi_head_attention(const Call& c) {
  require_absent(c, 8, {});
  require(c[0].rank() == 3 && c[1] && c[2],
          "opcast has no standard form of it with packed operands");
  Values parts = {c[0], c[1], c[2]};
  Dim start = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    // Keys and values whose heads are apart come from a cache, and have their bias already.
    if (c[3] && parts[i].rank() == 3) parts[i] = parts[i] + narrow(c[3], 0, start, parts[i].dim(2));
    start = start + c[0].dim(2);
    parts[i] = heads_apart(parts[i], c.integer("num_heads"));
    if (i > 0 && c[5 + i]) parts[i] = concat({c[5 + i], parts[i]}, 2);
  }
  Attending a{parts[0], parts[1], parts[2]};
  return {attend(c, a, c[4], c[5]), a.key, a.value};
}

// `positions` is [batch, length].
Value rotated(Value x, Value cosines, Value sines, Value positions, bool interleaved) {
  require(cosines.rank() == 2 && sines.rank() == 2, "its tables must be matrices");
  Attributes attributes;
  if (interleaved) attributes.set("interleaved", 1);
  if (cosines.dim(1) * 2 != x.dim(3))
    attributes.set("rotary_embedding_dim", cosines.dim(1).value() * 2);
  return emit(Op::RotaryEmbedding, {x, cosines, sines, expand(positions, {x.dim(0), x.dim(2)})},
              attributes);
}

// One position alone is that of the first token.
Values rotary_embedding(const Call& c) {
  require_absent(c, 4, {"is_packed_batching"});
  const int64_t stated = c.attributes.int_or("num_heads", 0);
  const Value x =
      heads_apart(c[0], stated > 0 ? Dim(stated) : floor_div(c[0].dim(-1), c[2].dim(1) * 2));
  const Value positions = c[1].rank() == 2 ? c[1] : as_scalar(c[1]) + iota(c.b, x.dim(2));
  const Value y = rotated(x, c[2], c[3], positions, c.flag("interleaved"));
  return {c[0].rank() == 3 ? heads_together(y) : y};
}

// Each row has its own length. New keys go after its old ones, in a cache that grows if it must.
Values grouped_attention(const Call& c) {
  require_absent(c, 11, {"smooth_softmax", "qk_output", "sliding_window_cache"});
  require(c.flag("causal", true), "opcast has no standard form of it without causal");
  const int64_t heads = c.integer("num_heads");
  const int64_t groups = c.integer("kv_num_heads");
  require(heads > 0 && groups > 0 && c[0].rank() == 3,
          "it needs three axes and its numbers of heads");
  const Dim depth = floor_div(c[0].dim(2), Dim(heads) + Dim(groups) * 2);
  const Values given = c[1] ? Values{c[0], c[1], c[2]}
                            : split(c[0], 2, {depth * heads, depth * groups, depth * groups});
  Attending a{heads_apart(given[0], heads), heads_apart(given[1], groups),
              heads_apart(given[2], groups)};
  const Dim length = a.query.dim(2);
  const Value ends = reshape(cast(c[5], DType::I64), {a.query.dim(0), 1}) + 1;
  const Value starts = maximum(ends - length, 0);
  const Value positions = starts + iota(c.b, length);
  for (Value* x : {&a.query, &a.key}) {
    if (c.flag("do_rotary"))
      *x = rotated(*x, c[7], c[8], c[9] ? c[9] : positions, c.flag("rotary_interleaved"));
  }
  if (c[3]) {
    const Dim growth = max(c.b.as_dim(c[6], {0, Interval::kMax}) - c[3].dim(2), 0);
    const auto cached = [&](Value past, Value now) {
      return written_at(pad(past, Dims(4, 0), {0, 0, growth, 0}), positions, now, 2);
    };
    a.key = cached(c[3], a.key);
    a.value = cached(c[4], a.value);
  }
  a.scale = scale_of(c);
  a.cap = c.attributes.float_or("softcap", 0);
  const int64_t window = c.attributes.int_or("local_window_size", -1);
  a.add_window(unsqueeze(starts, {2, 3}), window > 0 ? window - 1 : -1, 0);
  a.add_mask(c[10]);
  return {heads_together(a.result()), a.key, a.value};
}

}  // namespace

void add_onnxruntime_attention_rules(Rules& rules) {
  rules.add("com.microsoft::Attention", projecting_attention);
  rules.add("com.microsoft::QAttention", quantised_attention);
  rules.add("com.microsoft::MultiHeadAttention", multi_head_attention);
  rules.add("com.microsoft::RotaryEmbedding", rotary_embedding);
  rules.add("com.microsoft::GroupQueryAttention", grouped_attention);
}

}  // namespace opcast::onnx
