#include "optimise/decoder.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "builder/ops.h"
#include "optimise/decoder_mask.h"
#include "optimise/pattern.h"

namespace opcast {
namespace {

using namespace pattern;

constexpr Slot kQuery{0}, kKey{1}, kValue{2}, kPastKeys{3}, kPastValues{4}, kKeys{5}, kValues{6},
    kMask{7};
constexpr const char* kAttentionOp = "GroupQueryAttention";

Attributes contrib_op(const char* op_type, Attributes attributes) {
  attributes.set("domain", "com.microsoft");
  attributes.set("op_type", op_type);
  return attributes;
}

bool has_a_kernel(Value x) { return x.dtype() == DType::F32 || x.dtype() == DType::F16; }

// An input of the graph with new positions appended, which only attention and an output use.
bool is_grown_cache(Value cache) {
  const Node& joined = *cache->producer;
  return joined.inputs.size() == 2 && joined.input(0)->producer == nullptr && cache.rank() == 4 &&
         wrap_axis(joined.attributes.int_or("axis", 0), 4) == 2 && cache->uses == 2 &&
         std::ranges::count(cache->graph->body.results, cache) == 1;
}

std::optional<DecoderMask> mask_of(const Match& m) {
  return read_decoder_mask(m[kMask], m[kPastKeys].dim(2), m[kQuery].dim(2));
}

bool fits_group_query_attention(const Match& m) {
  const Node& attention = *m.root()->producer;
  const Value query = m[kQuery];
  const Value key = m[kKey];
  return has_a_kernel(query) && query.dim(1).is_static() && key.dim(1).is_static() &&
         query.dim(3).is_static() && query.dim(3).value() % 8 == 0 &&
         key.shape() == m[kValue].shape() && key.dim(0) == query.dim(0) &&
         key.dim(2) == query.dim(2) && m[kPastKeys].shape() == m[kPastValues].shape() &&
         attention.attributes.int_or("is_causal", 0) == 0 &&
         attention.attributes.float_or("scale", 1) != 0 && mask_of(m);
}

Value merge_heads(Value x) {
  return reshape(swap_axes(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

// The op takes each row's length in place of a mask, so it cannot skip padding that comes before a
// new token, or that follows one when there is a past. This is 0 for every other mask. For those,
// it is a Gather that is out of bounds, so that the run fails.
Value zero_unless_misplaced(Value real, const Dim& queries) {
  Builder& b = real.builder();
  const Dim& keys = real.dim(1);
  const Value fresh = narrow(real, 1, keys - queries, queries);
  const Value count = reduce_sum(fresh, {1});
  const Value positions = reduce_sum(fresh * cast(iota(b, queries), real.dtype()), {1});
  const Value comes_first = equal(positions * 2, count * (count - 1));
  const Value is_whole = logical_or(equal(count, queries), equal(b.size(keys), queries));
  const Value is_misplaced = logical_not(logical_and(comes_first, is_whole));
  const Value index = cast(is_misplaced, DType::I64);
  // The runtime's message gives the node's name, which comes from its module.
  const OriginPtr attention = b.origin();
  b.set_origin(std::make_shared<Origin>(Origin{.module = "padding_must_come_last"}));
  const Value zero = gather(b.constant(Tensor::from_ints(DType::I32, {1}, {0})), index, 0);
  b.set_origin(attention);
  return zero;
}

Value group_query_attention(const Match& m) {
  Builder& b = m.root().builder();
  const Value query = m[kQuery];
  const DecoderMask mask = *mask_of(m);
  const Value real = cast(cast(mask.padding, DType::Bool), DType::F64);
  const Value last_positions =
      cast(reduce_sum(real, {1}), DType::I32) - 1 + zero_unless_misplaced(real, query.dim(2));
  Attributes attributes = {{"num_heads", query.dim(1).value()},
                           {"kv_num_heads", m[kKey].dim(1).value()}};
  if (const Attribute* scale = m.root()->producer->attributes.find("scale"))
    attributes.set("scale", *scale);
  if (mask.window) attributes.set("local_window_size", *mask.window);
  const Value queries = merge_heads(query);
  const Values results = b.emit_typed(
      Op::Custom,
      {queries, merge_heads(m[kKey]), merge_heads(m[kValue]), m[kPastKeys], m[kPastValues],
       last_positions, cast(b.size(mask.padding.dim(1)), DType::I32)},
      contrib_op(kAttentionOp, attributes), {queries.type(), m[kKeys].type(), m[kValues].type()});
  std::ranges::replace(b.graph().body.results, m[kKeys], results[1]);
  std::ranges::replace(b.graph().body.results, m[kValues], results[2]);
  const Dims by_position = {query.dim(0), query.dim(2), query.dim(1), query.dim(3)};
  return swap_axes(reshape(results[0], by_position), 1, 2);
}

const Fusion kCachedAttention = {
    .pattern =
        node(Op::Attention,
             {kQuery, node(Op::Concat, {kPastKeys, kKey}).where(is_grown_cache).as(kKeys),
              node(Op::Concat, {kPastValues, kValue}).where(is_grown_cache).as(kValues), kMask}),
    .condition = fits_group_query_attention,
    .result = group_query_attention};

// The sum that a norm takes, if one node can compute both.
const Node* residual_sum(const Node& norm) {
  if (norm.op != Op::RMSNormalization && norm.op != Op::LayerNormalization) return nullptr;
  const Value x = norm.input(0);
  const Node* sum = x.produced_by(Op::Add);
  const auto is_row = [&](Value weight) {
    return weight.constant() && weight.type() == Type{x.dtype(), {x.dim(-1)}};
  };
  const bool fits = sum && x.rank() == 3 && has_a_kernel(x) && norm.outputs.size() == 1 &&
                    wrap_axis(norm.attributes.int_or("axis", -1), 3) == 2 &&
                    sum->input(0).shape() == sum->input(1).shape() &&
                    std::all_of(norm.inputs.begin() + 1, norm.inputs.end(), is_row);
  return fits ? sum : nullptr;
}

// Gives the norm's result, two statistics that nothing uses, and the sum.
Values skip_norm(Builder& b, const Node& sum, const Node& norm) {
  Values inputs = sum.inputs;
  for (size_t i = 1; i < norm.inputs.size(); ++i)
    inputs.push_back(b.constant(*norm.input(i).constant(), norm.input(i)->name));
  const Value x = sum.output();
  const Type statistic = {DType::F32, {x.dim(0), x.dim(1), 1}};
  const char* op_type = norm.op == Op::RMSNormalization ? "SkipSimplifiedLayerNormalization"
                                                        : "SkipLayerNormalization";
  return b.emit_typed(Op::Custom, inputs,
                      contrib_op(op_type, {{"epsilon", norm.attributes.float_or("epsilon", 1e-5)}}),
                      {x.type(), statistic, statistic, x.type()});
}

bool is_fused_attention(const Node* node) {
  return node && node->op == Op::Custom &&
         node->attributes.string_or("op_type", "") == kAttentionOp;
}

// In a shared buffer, the length of the past is the buffer's capacity. So every cache must be
// fused, and nothing else may depend on that length.
bool can_share_caches(const Graph& graph) {
  Dims lengths;
  for (const Node* node : graph.body.nodes) {
    if (is_fused_attention(node))
      std::ranges::copy(node->input(3).dim(2).symbols(), std::back_inserter(lengths));
  }
  const auto mention_it = [&](const Dims& sizes) {
    return std::ranges::any_of(sizes, [&](const Dim& size) {
      return std::ranges::find_first_of(lengths, size.symbols()) != lengths.end();
    });
  };
  bool is_unseen = !lengths.empty();
  for_each_node(graph.body, [&](const Node& node) {
    if (is_fused_attention(&node)) return;
    for (const Value x : node.outputs) {
      if (mention_it(x.shape()) || (x.contents() && mention_it(*x.contents()))) is_unseen = false;
    }
    for (const Value x : node.inputs) {
      if (x && node.op != Op::Sizes && mention_it(x.shape())) is_unseen = false;
    }
  });
  return is_unseen;
}

}  // namespace

void fuse_decoder(Graph& graph, Diagnostics& diagnostics) {
  std::map<const Node*, const Node*> norm_of_sum;
  for (const Node* node : graph.body.nodes) {
    if (const Node* sum = residual_sum(*node)) norm_of_sum.emplace(sum, node);
  }
  const std::set<const Node*> outermost(graph.body.nodes.begin(), graph.body.nodes.end());
  std::map<const Node*, Value> normalised;
  Builder b(graph, diagnostics);
  b.rewrite([&](const Node& node) -> std::optional<Values> {
    if (const auto found = normalised.find(&node); found != normalised.end())
      return Values{found->second};
    if (const auto found = norm_of_sum.find(&node); found != norm_of_sum.end()) {
      const Values results = skip_norm(b, node, *found->second);
      normalised.emplace(found->second, results.front());
      return Values{results.back()};
    }
    const Value fused = outermost.contains(&node) ? fuse(kCachedAttention, node.output()) : Value();
    return fused ? std::optional(Values{fused}) : std::nullopt;
  });
  if (can_share_caches(graph)) graph.metadata.emplace_back("opcast.shared_cache", "true");
}

}  // namespace opcast
