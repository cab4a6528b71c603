// Recognises attention, and lets it do its neighbours' work.
#include <algorithm>
#include <cmath>

#include "builder/ops.h"
#include "optimise/match.h"
#include "optimise/pattern.h"
#include "optimise/rewrites.h"

namespace opcast {
namespace {

using namespace pattern;

constexpr Slot kX{0}, kRepeated{1}, kFactor{2}, kDivisor{3}, kQuery{4}, kKeys{5}, kValues{6},
    kBias{7}, kScores{8}, kWeights{9};

// Some spellings of attention take the root of the scale, so it has to be positive.
Pattern positive(Slot slot) {
  return number(slot).where([](Value factor) {
    return *constant_number(factor) > 1e-6 && *constant_number(factor) < 1e6;
  });
}

Pattern scaled(const Pattern& x) { return either({x * positive(kFactor), x / positive(kDivisor)}); }

double scale_of(const Match& m) {
  return (m[kFactor] ? *constant_number(m[kFactor]) : 1) /
         (m[kDivisor] ? *constant_number(m[kDivisor]) : 1);
}

// Gives the keys or values from before each head was repeated for its group of queries.
const Fusion kRepeatedHeads = {.pattern = node(Op::Reshape, {node(Op::Expand, {kX}).as(kRepeated)}),
                               .condition =
                                   [](const Match& m) {
                                     const Value source = m[kX];
                                     const Value repeated = m[kRepeated];
                                     const Value heads = m.root();
                                     return source.rank() == 5 && repeated.rank() == 5 &&
                                            source.dim(1).is_static() && heads.dim(1).is_static() &&
                                            repeated.dim(1) == source.dim(1) &&
                                            source.shape() == Dims{heads.dim(0), source.dim(1), 1,
                                                                   heads.dim(2), heads.dim(3)} &&
                                            repeated.dim(2) * source.dim(1) == heads.dim(1);
                                   },
                               .result = [](const Match& m) { return squeeze(m[kX], {2}); }};

const Fusion kScaledQuery = {
    .pattern = node(Op::Attention, {scaled(kQuery)}),
    .condition =
        [](const Match& m) {
          const Node& attention = *m.root()->producer;
          return m[kQuery].dtype() == DType::F32 && attention.attributes.has("scale") &&
                 m[kQuery].shape() == attention.input(0).shape();
        },
    .result =
        [](const Match& m) {
          Values inputs = m.root()->producer->inputs;
          Attributes attributes = m.root()->producer->attributes;
          inputs[0] = m[kQuery];
          attributes.set("scale", attributes.float_or("scale", 1) * scale_of(m));
          return emit(Op::Attention, inputs, attributes, m.root().type());
        }};

// Attention gives zeros for a row that is masked out, where Softmax gives NaN. The two agree if the
// bias is too small to mask anything.
bool is_moderate(Value bias) {
  return bias.constant()->numel() <= 1 << 18 &&
         std::ranges::all_of(bias.constant()->floats(),
                             [](double x) { return std::abs(x) < 1e30; });
}

// softmax(query @ transposed keys * scale + bias) @ values
Pattern attention() {
  const Pattern products =
      node(Op::MatMul, {kQuery, node(Op::Transpose).as(kKeys)}).used_once().as(kScores);
  const Pattern scores = either({scaled(products).used_once(), products});
  const Pattern biased = either({(scores + constant(kBias)).used_once(), scores});
  return node(Op::MatMul, {node(Op::Softmax, {biased}).used_once().as(kWeights), kValues});
}

bool is_plain_attention(const Match& m) {
  const Value y = m.root();
  const auto has_the_heads = [&](Slot slot) {
    const Value x = m[slot];
    return x.rank() == 4 && x.dim(0) == y.dim(0) && x.dim(1) == y.dim(1) && x.numel() != 0;
  };
  return y.dtype() == DType::F32 && y.rank() == 4 && y.dim(1).is_static() &&
         std::ranges::all_of(std::array{kQuery, kKeys, kValues}, has_the_heads) &&
         m[kScores].shape() == m[kWeights].shape() &&
         wrap_axis(m.producer(kWeights).attributes.int_or("axis", -1), 4) == 3 &&
         m[kQuery].dim(3) == m[kKeys].dim(2) && m[kKeys].dim(3) == m[kValues].dim(2) &&
         (!m[kBias] || is_moderate(m[kBias]));
}

const Fusion kAttention = {
    .pattern = attention(), .condition = is_plain_attention, .result = [](const Match& m) {
      return emit(Op::Attention, {m[kQuery], swap_axes(m[kKeys], 2, 3), m[kValues], m[kBias]},
                  {{"scale", scale_of(m)}}, m.root().type());
    }};

}  // namespace

Value simplify_attention(const Node& node) {
  if (const Value rescaled = fuse(kScaledQuery, node.output())) return rescaled;
  Values inputs = node.inputs;
  const Value keys = fuse(kRepeatedHeads, inputs[1]);
  const Value values = keys ? fuse(kRepeatedHeads, inputs[2]) : Value();
  if (values && keys.dim(1) == values.dim(1)) {
    inputs[1] = keys;
    inputs[2] = values;
  }
  if (const Node* mask = node.input(3).produced_by(Op::Expand)) inputs[3] = mask->input(0);
  if (inputs == node.inputs) return {};
  return emit(Op::Attention, inputs, node.attributes, node.output().type());
}

Value recognise_attention(const Node& node) { return fuse(kAttention, node.output()); }

}  // namespace opcast
