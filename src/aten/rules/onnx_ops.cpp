// torch.onnx.ops: ONNX operators that a model calls by name.
#include <string>
#include <utility>
#include <vector>

#include "aten/parts/attention.h"
#include "aten/rule.h"

namespace opcast {
namespace {

Arg lower_rotary_embedding(const Call& c) {
  Values operands{c.tensor("x"), c.tensor("cos_cache"), c.tensor("sin_cache")};
  if (c.has("position_ids")) operands.push_back(cast(c.tensor("position_ids"), DType::I64));
  Attributes attributes;
  for (const char* name : {"num_heads", "rotary_embedding_dim"}) {
    if (c[name].integer() != 0) attributes.set(name, c[name].integer());
  }
  if (c.flag("interleaved")) attributes.set("interleaved", 1);
  return emit(Op::RotaryEmbedding, operands, attributes);
}

Arg lower_onnx_attention(const Call& c) {
  const bool packed = c.tensor("Q").rank() == 3;
  const auto heads = [&](const char* name, const char* count, const char* past) {
    const Value now = packed ? split_heads(c.tensor(name), c[count].dim()) : c.tensor(name);
    return c.has(past) ? concat({c.tensor(past), now}, 2) : now;
  };
  AttentionOperands in{heads("Q", "q_num_heads", ""),
                       heads("K", "kv_num_heads", "past_key"),
                       heads("V", "kv_num_heads", "past_value"),
                       c["attn_mask"].tensor(),
                       {},
                       c.flag("is_causal")};
  if (c.has("scale")) in.scale = c["scale"].number();
  const DType dtype = in.query.dtype();
  const double cap = c["softcap"].number();
  const Value scores = attention_scores(in);
  const Value masked = masked_scores(scores, in);
  const Value capped = cap > 0 ? unary(Op::Tanh, masked / cap) * cap : masked;
  const Values stages{scores, masked, capped, attention_weights(capped)};
  const int64_t stage = c["qk_matmul_output_mode"].integer();
  require(stage >= 0 && stage < std::ssize(stages), "unknown qk_matmul_output_mode");
  const Value result = cap > 0 ? cast(weighted_values(stages.back(), in), dtype) : attend(in);
  return Args{packed ? merge_heads(result) : result, in.key, in.value, cast(stages[stage], dtype)};
}

template <typename T>
Attribute one_or_all(const std::vector<T>& pool, const Ints& span, bool is_list) {
  require(span.size() == 2 && span[0] >= 0 && span[0] + (is_list ? 0 : 1) <= span[1] &&
              span[1] <= std::ssize(pool),
          "an attribute lies outside its list");
  if (!is_list) return pool[span[0]];
  return std::vector<T>(pool.begin() + span[0], pool.begin() + span[1]);
}

// The call carries the attributes' values in three flat lists, and a span of one for each.
Attributes symbolic_attributes(const Call& c) {
  Strings strings;
  for (const Arg& item : c["attr_strs"].items()) strings.push_back(item.string());
  const Args& keys = c["attr_keys"].items();
  const Args& kinds = c["attr_types"].items();
  const Args& spans = c["attr_pos"].items();
  require(kinds.size() == keys.size() && spans.size() == keys.size(),
          "the attributes do not pair up");
  Attributes attributes{{"domain", c["domain"].string()}, {"op_type", c["op_type"].string()}};
  if (c.has("version")) attributes.set("domain_version", c["version"].integer());
  for (size_t i = 0; i < keys.size(); ++i) {
    const std::string& key = keys[i].string();
    const std::string& kind = kinds[i].string();
    if (attributes.has(key) || key == "domain_version") {
      decline(cat("an attribute cannot be called '", key, "'"), "rename it");
    }
    const bool is_list = kind.size() > 1;
    const Ints span = spans[i].ints();
    if (kind.starts_with('i')) {
      attributes.set(key, one_or_all(c["attr_ints"].ints(), span, is_list));
    } else if (kind.starts_with('f')) {
      attributes.set(key, one_or_all(c["attr_floats"].numbers(), span, is_list));
    } else {
      attributes.set(key, one_or_all(strings, span, is_list));
    }
  }
  return attributes;
}

Type symbolic_type(const Arg& code, const Arg& shape) {
  const auto dtype = dtype_from_onnx_code(code.integer());
  if (!dtype) decline(cat("the ONNX element type ", code.integer(), " is not supported"));
  return {*dtype, shape.dims()};
}

Values emit_symbolic(const Call& c, Types types) {
  return c.builder().emit_typed(Op::Custom, c["inputs"].tensors(), symbolic_attributes(c),
                                std::move(types));
}

Arg lower_symbolic_multi_out(const Call& c) {
  const Args& codes = c["onnx_dtypes"].items();
  const Args& shapes = c["shapes"].items();
  require(!codes.empty() && codes.size() == shapes.size(), "each result needs a dtype and a shape");
  Types types;
  for (size_t i = 0; i < codes.size(); ++i) types.push_back(symbolic_type(codes[i], shapes[i]));
  return emit_symbolic(c, std::move(types));
}

}  // namespace

void add_onnx_ops_rules(LoweringRules& rules) {
  rules.add("onnx::RotaryEmbedding", lower_rotary_embedding);
  rules.add("onnx::Attention", lower_onnx_attention);
  rules.add("onnx_symbolic::_symbolic", [](const Call& c) {
    return emit_symbolic(c, {symbolic_type(c["onnx_dtype"], c["shape"])}).front();
  });
  rules.add("onnx_symbolic::_symbolic_multi_out", lower_symbolic_multi_out);
}

}  // namespace opcast
