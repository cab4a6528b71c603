#include "legalise/unsigned_weights.h"

#include <optional>

#include "builder/ops.h"

namespace opcast {
namespace {

bool is_signed_constant(Value x) { return x && x.constant() != nullptr && x.dtype() == DType::I8; }

Value shifted(Value x) {
  Ints values = x.constant()->ints();
  for (int64_t& value : values) value += 128;
  return x.builder().constant(Tensor::from_ints(DType::U8, x.constant()->shape(), values), x->name);
}

std::optional<Values> with_unsigned_weight(Builder& b, const Node& node) {
  const bool is_product = node.op == Op::MatMulInteger;
  if (!is_product && node.op != Op::DequantizeLinear) return std::nullopt;
  const size_t weight = is_product ? 1 : 0;
  const size_t zero_point = weight + 2;
  if (!is_signed_constant(node.input(weight)) || node.input(weight).rank() < 2 ||
      !is_signed_constant(node.input(zero_point))) {
    return std::nullopt;
  }
  Values inputs = node.inputs;
  for (const size_t i : {weight, zero_point}) inputs[i] = shifted(inputs[i]);
  return b.emit_typed(node.op, inputs, node.attributes, {node.output().type()});
}

}  // namespace

void make_weights_unsigned(Graph& graph, Diagnostics& diagnostics) {
  if (!has_op(graph, Op::QuantizeLinear)) return;
  Builder builder(graph, diagnostics);
  builder.rewrite([&](const Node& node) { return with_unsigned_weight(builder, node); });
}

}  // namespace opcast
