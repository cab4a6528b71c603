// Rewrites that let a matrix product, a convolution or attention do its neighbours' work.
#include <algorithm>
#include <cmath>
#include <optional>

#include "builder/ops.h"
#include "optimise/match.h"
#include "optimise/rewrites.h"

namespace opcast {
namespace {

bool is_plain_gemm(const Node& gemm) {
  return gemm.attributes.int_or("transA", 0) == 0 && gemm.attributes.float_or("alpha", 1) == 1 &&
         gemm.attributes.float_or("beta", 1) == 1;
}

// Keys or values from before each head was repeated for its group of queries, or null.
Value before_head_repetition(Value x) {
  const Node* merged = x.produced_by(Op::Reshape);
  const Node* repeated = merged ? merged->input(0).produced_by(Op::Expand) : nullptr;
  if (!repeated) return {};
  const Value source = repeated->input(0);
  if (source.rank() != 5 || !source.dim(1).is_static() || !x.dim(1).is_static() ||
      source.shape() != Dims{x.dim(0), source.dim(1), 1, x.dim(2), x.dim(3)} ||
      repeated->output().rank() != 5 || repeated->output().dim(1) != source.dim(1) ||
      repeated->output().dim(2) * source.dim(1) != x.dim(1)) {
    return {};
  }
  return squeeze(source, {2});
}

// Takes a positive factor off `x`, which some spellings of attention need to take the root of.
double take_factor(Value& x) {
  const Node* node = x->producer;
  if (!node || (node->op != Op::Mul && node->op != Op::Div)) return 1;
  const std::optional<WithConstant> operands = split_off_constant(*node);
  if (!operands || operands->variable.shape() != x.shape() ||
      (node->op == Op::Div && operands->variable != node->input(0))) {
    return 1;
  }
  const double number = constant_number(operands->constant).value_or(0);
  if (!(number > 1e-6 && number < 1e6)) return 1;
  x = operands->variable;
  return node->op == Op::Mul ? number : 1 / number;
}

// Attention gives zeros for a row that is masked out, where Softmax gives NaN. This hides no row.
bool is_moderate_bias(Value bias) {
  const auto is_moderate = [](double number) { return std::abs(number) < 1e30; };
  return bias.constant()->numel() <= 1 << 18 &&
         std::ranges::all_of(bias.constant()->floats(), is_moderate);
}

}  // namespace

// A product of matrices takes its bias as a Gemm. Any other sheds a bias that is all zeros.
Value simplify_bias(const Node& node) {
  const std::optional<WithConstant> terms = split_off_constant(node);
  const Node* product = terms ? sole_use_of(terms->variable, Op::MatMul) : nullptr;
  const Value y = node.output();
  if (!product || !is_float(y.dtype()) || terms->constant.rank() != 1 ||
      terms->variable.shape() != y.shape()) {
    return {};
  }
  const Value a = product->input(0);
  const Value b = product->input(1);
  const Value bias = terms->constant;
  if (a.rank() == 2 && b.rank() == 2 && bias.dim(0) == b.dim(1) && known_le(1, b.numel()) &&
      a.numel() != 0) {
    a.builder().set_origin(product->origin);
    return emit(Op::Gemm, {a, b, bias}, {}, y.type());
  }
  const auto is_zero = [](double number) { return number == 0; };
  return std::ranges::all_of(bias.constant()->floats(), is_zero) ? terms->variable : Value();
}

// Flattening for a Gemm and restoring the shape is what MatMul does by itself.
Value unflatten_gemm(const Node& node) {
  const Value y = node.output();
  const Node* gemm = sole_use_of(node.input(0), Op::Gemm);
  if (!gemm || !is_plain_gemm(*gemm) || y.rank() < 3 || y.dim(-1) != node.input(0).dim(1))
    return {};
  const Value rows = gemm->input(0);
  const Value weight = gemm->input(1);
  const Value bias = gemm->input(2);
  if (!rows.produced_by(Op::Reshape) || !weight.constant() || (bias && bias.rank() > 1)) return {};
  Dims shape = y.shape();
  shape.back() = rows.dim(1);
  y.builder().set_origin(gemm->origin);
  const bool is_transposed = gemm->attributes.int_or("transB", 0) != 0;
  const Value product = matmul(reshape_simply(rows->producer->input(0), shape),
                               is_transposed ? swap_axes(weight, 0, 1) : weight);
  return bias ? product + bias : product;
}

Value fold_padding_into_conv(const Node& node) {
  const Node* padding = node.input(0).produced_by(Op::Pad);
  if (!padding || padding->attributes.string_or("mode", "constant") != "constant" ||
      (padding->input(2) && constant_number(padding->input(2)) != 0) || padding->input(3) ||
      node.attributes.string_or("auto_pad", "NOTSET") != "NOTSET") {
    return {};
  }
  const std::optional<Ints> amounts = constant_ints(padding->input(1));
  const auto rank = static_cast<size_t>(node.input(0).rank());
  if (!amounts || amounts->size() != 2 * rank) return {};
  Ints pads = node.attributes.ints_or("pads", Ints(2 * (rank - 2), 0));
  auto pad = pads.begin();
  for (size_t i = 0; i < amounts->size(); ++i) {
    const int64_t amount = (*amounts)[i];
    const bool is_spatial = i % rank >= 2;
    if (amount < 0 || (amount > 0 && !is_spatial)) return {};
    if (is_spatial) *pad++ += amount;
  }
  Attributes attributes = node.attributes;
  attributes.set("pads", pads);
  return emit(Op::Conv, {padding->input(0), node.input(1), node.input(2)}, attributes,
              node.output().type());
}

Value simplify_attention(const Node& node) {
  Values inputs = node.inputs;
  Attributes attributes = node.attributes;
  const Value keys = before_head_repetition(inputs[1]);
  const Value values = keys ? before_head_repetition(inputs[2]) : Value();
  if (values && keys.dim(1) == values.dim(1)) {
    inputs[1] = keys;
    inputs[2] = values;
  }
  if (inputs[0].dtype() == DType::F32 && attributes.has("scale")) {
    attributes.set("scale", attributes.float_or("scale", 1) * take_factor(inputs[0]));
  }
  if (const Node* mask = node.input(3) ? node.input(3).produced_by(Op::Expand) : nullptr) {
    inputs[3] = mask->input(0);
  }
  if (inputs == node.inputs) return {};
  return emit(Op::Attention, inputs, attributes, node.output().type());
}

// softmax(query @ keys * scale + bias) @ values
Value recognise_attention(const Node& node) {
  const Node* softmax = sole_use_of(node.input(0), Op::Softmax);
  const Value y = node.output();
  if (!softmax || y.dtype() != DType::F32 || node.input(0).rank() != 4 ||
      wrap_axis(softmax->attributes.int_or("axis", -1), 4) != 3) {
    return {};
  }
  Value scores = softmax->input(0);
  Value bias;
  if (const Node* sum = sole_use_of(scores, Op::Add)) {
    const std::optional<WithConstant> terms = split_off_constant(*sum);
    if (!terms || terms->variable.shape() != scores.shape()) return {};
    scores = terms->variable;
    bias = terms->constant;
  }
  if (scores->uses > 1) return {};
  const double scale = take_factor(scores);
  const Node* product = sole_use_of(scores, Op::MatMul);
  if (!product || (bias && !is_moderate_bias(bias))) return {};
  const Values operands = {product->input(0), product->input(1), node.input(1)};
  const auto fits = [&](Value x) {
    return x.rank() == 4 && x.dim(0) == y.dim(0) && x.dim(1) == y.dim(1) && x.numel() != 0 &&
           x.dim(1).is_static();
  };
  if (!std::ranges::all_of(operands, fits) || !operands[1].produced_by(Op::Transpose) ||
      operands[0].dim(3) != operands[1].dim(2) || operands[1].dim(3) != operands[2].dim(2)) {
    return {};
  }
  return emit(Op::Attention, {operands[0], swap_axes(operands[1], 2, 3), operands[2], bias},
              {{"scale", scale}}, y.type());
}

}  // namespace opcast
