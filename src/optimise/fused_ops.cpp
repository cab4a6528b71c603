// Recognises norms and activations that have an op of their own. Where an opset lacks that op, the
// legaliser spells it out again, in the form that runtimes fuse.
#include <cmath>
#include <numbers>

#include "builder/ops.h"
#include "optimise/match.h"
#include "optimise/pattern.h"
#include "optimise/rewrites.h"

namespace opcast {
namespace {

using namespace pattern;

constexpr Slot kX{0}, kUncentred{1}, kEpsilon{2};

// The one-element constants of a formula could add axes, which the fused op would not.
bool keeps_float32_type(const Match& m) {
  return m[kX].dtype() == DType::F32 && m[kX].type() == m.root().type();
}

// The mean over the last axis, with that axis kept.
Pattern row_mean(const Pattern& x) {
  return node(Op::ReduceMean, {x}).where([](Value mean) {
    return mean->producer->attributes.int_or("keepdims", 1) != 0 &&
           constant_ints(mean->producer->input(1)) == Ints{mean.rank() - 1};
  });
}

// x / sqrt(mean(x^2) + epsilon), where x may be centred on its mean.
Pattern normalised() {
  const Pattern x = either({(kUncentred - row_mean(kUncentred)).as(kX), kX});
  const Pattern variance = row_mean(product(1, {kX, kX})) + number(kEpsilon);
  const Pattern root = node(Op::Sqrt, {variance});
  const Pattern inverse_root =
      either({node(Op::Pow, {variance, -0.5}), node(Op::Reciprocal, {root}), 1.0 / root});
  return either({x / root, x * inverse_root});
}

// Its gain and bias are folded in afterwards, like any other factor and offset.
const Fusion kNorm = {
    .pattern = normalised(),
    .condition =
        [](const Match& m) {
          return keeps_float32_type(m) && m[kX].dim(-1).is_static() && m[kX].numel() != 0;
        },
    .result =
        [](const Match& m) {
          const Value x = m[kX];
          const Tensor one = Tensor::from_floats(x.dtype(), {1}, {1});
          const Value gain = x.builder().constant(one.expanded({x.dim(-1).value()}));
          const Attributes attributes = {{"axis", -1}, {"epsilon", *constant_number(m[kEpsilon])}};
          return m[kUncentred] ? emit(Op::LayerNormalization, {m[kUncentred], gain}, attributes)
                               : emit(Op::RMSNormalization, {x, gain}, attributes);
        }};

const Fusion kGelu = {
    .pattern = product(0.5, {kX, node(Op::Erf, {product(1 / std::numbers::sqrt2, {kX})}) + 1.0}),
    .condition = keeps_float32_type,
    .result = [](const Match& m) { return unary(Op::Gelu, m[kX]); }};

// sqrt(2 / pi) * (x + 0.044715 x^3), with or without x taken out of the brackets.
Pattern tanh_argument() {
  constexpr double kCubic = 0.044715;
  const double scale = std::sqrt(2 / std::numbers::pi);
  return either({product(scale, {kX + product(kCubic, {kX, kX, kX})}),
                 product(scale, {kX, product(kCubic, {kX, kX}) + 1.0})});
}

const Fusion kTanhGelu = {.pattern = product(0.5, {kX, node(Op::Tanh, {tanh_argument()}) + 1.0}),
                          .condition = keeps_float32_type,
                          .result = [](const Match& m) {
                            return unary(Op::Gelu, m[kX], {{"approximate", "tanh"}});
                          }};

}  // namespace

Value recognise_norm(const Node& node) { return fuse(kNorm, node.output()); }

Value recognise_gelu(const Node& node) {
  const Value exact = fuse(kGelu, node.output());
  return exact ? exact : fuse(kTanhGelu, node.output());
}

}  // namespace opcast
