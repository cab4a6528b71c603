// Rewrites that let a matrix product or a convolution do its neighbours' work.
#include <algorithm>
#include <optional>

#include "builder/ops.h"
#include "optimise/match.h"
#include "optimise/pattern.h"
#include "optimise/rewrites.h"

namespace opcast {
namespace {

using namespace pattern;

constexpr Slot kX{0}, kWeight{1}, kBias{2}, kProduct{3}, kRows{4}, kPadded{5}, kAmounts{6};

const Pattern kBiasedProduct =
    node(Op::MatMul, {kX, kWeight}).used_once().as(kProduct) + constant(kBias);

bool adds_a_row(const Match& m) {
  return is_float(m.root().dtype()) && m[kBias].rank() == 1 &&
         m[kProduct].shape() == m.root().shape();
}

const Fusion kGemm = {
    .pattern = kBiasedProduct,
    .condition =
        [](const Match& m) {
          return adds_a_row(m) && m[kX].rank() == 2 && m[kWeight].rank() == 2 &&
                 m[kBias].dim(0) == m[kWeight].dim(1) && known_le(1, m[kWeight].numel()) &&
                 m[kX].numel() != 0;
        },
    .result =
        [](const Match& m) {
          m.root().builder().set_origin(m.producer(kProduct).origin);
          return emit(Op::Gemm, {m[kX], m[kWeight], m[kBias]}, {}, m.root().type());
        }};

const Fusion kZeroBias = {.pattern = kBiasedProduct,
                          .condition =
                              [](const Match& m) {
                                return adds_a_row(m) &&
                                       std::ranges::all_of(m[kBias].constant()->floats(),
                                                           [](double x) { return x == 0; });
                              },
                          .result = [](const Match& m) { return m[kProduct]; }};

bool is_plain_gemm(Value product) {
  const Node& gemm = *product->producer;
  return gemm.attributes.int_or("transA", 0) == 0 && gemm.attributes.float_or("alpha", 1) == 1 &&
         gemm.attributes.float_or("beta", 1) == 1 && (!gemm.input(2) || gemm.input(2).rank() <= 1);
}

// MatMul needs no flattening before it, and no restoring of the shape after it.
const Fusion kFlattenedGemm = {
    .pattern =
        node(kKeepsOrder, {node(Op::Gemm, {node(Op::Reshape, {kX}).as(kRows), constant(kWeight)})
                               .used_once()
                               .as(kProduct)}),
    .condition =
        [](const Match& m) {
          return is_plain_gemm(m[kProduct]) && m.root().rank() >= 3 &&
                 m.root().dim(-1) == m[kProduct].dim(1);
        },
    .result =
        [](const Match& m) {
          const Node& gemm = m.producer(kProduct);
          Dims shape = m.root().shape();
          shape.back() = m[kRows].dim(1);
          m.root().builder().set_origin(gemm.origin);
          const bool is_transposed = gemm.attributes.int_or("transB", 0) != 0;
          const Value y = matmul(reshape_simply(m[kX], shape),
                                 is_transposed ? swap_axes(m[kWeight], 0, 1) : m[kWeight]);
          return gemm.input(2) ? y + gemm.input(2) : y;
        }};

// The convolution's pads with the amounts added, if those only extend the spatial axes.
std::optional<Ints> combined_pads(const Match& m) {
  const std::optional<Ints> amounts = constant_ints(m[kAmounts]);
  const auto rank = static_cast<size_t>(m[kX].rank());
  if (!amounts || amounts->size() != 2 * rank) return std::nullopt;
  Ints pads = m.root()->producer->attributes.ints_or("pads", Ints(2 * (rank - 2), 0));
  auto pad = pads.begin();
  for (size_t i = 0; i < amounts->size(); ++i) {
    const int64_t amount = (*amounts)[i];
    const bool is_spatial = i % rank >= 2;
    if (amount < 0 || (amount > 0 && !is_spatial)) return std::nullopt;
    if (is_spatial) *pad++ += amount;
  }
  return pads;
}

const Fusion kPaddedConv = {
    .pattern = node(Op::Conv, {node(Op::Pad, {kX, kAmounts}).as(kPadded), kWeight}),
    .condition =
        [](const Match& m) {
          const Node& padding = m.producer(kPadded);
          return padding.attributes.string_or("mode", "constant") == "constant" &&
                 (!padding.input(2) || constant_number(padding.input(2)) == 0) &&
                 !padding.input(3) && combined_pads(m) &&
                 m.root()->producer->attributes.string_or("auto_pad", "NOTSET") == "NOTSET";
        },
    .result =
        [](const Match& m) {
          const Node& conv = *m.root()->producer;
          Attributes attributes = conv.attributes;
          attributes.set("pads", *combined_pads(m));
          return emit(Op::Conv, {m[kX], m[kWeight], conv.input(2)}, attributes, m.root().type());
        }};

}  // namespace

Value simplify_bias(const Node& node) {
  const Value gemm = fuse(kGemm, node.output());
  return gemm ? gemm : fuse(kZeroBias, node.output());
}

Value unflatten_gemm(const Node& node) { return fuse(kFlattenedGemm, node.output()); }
Value fold_padding_into_conv(const Node& node) { return fuse(kPaddedConv, node.output()); }

}  // namespace opcast
