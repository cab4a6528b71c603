#include "legalise/float_quantization.h"

namespace opcast {
namespace {

// A scale or a zero point, lined up with the node's first operand.
Value parameter(const Node& node, size_t index) {
  const Value x = node.input(index);
  if (!x) return node.input(1).builder().scalar(0, DType::F32);
  const int64_t rank = node.input(0).rank();
  const Value wide = cast(x, DType::F32);
  if (x.numel() == 1) return reshape(wide, {});
  return unsqueeze(wide, axis_range(1, rank - wrap_axis(node.attributes.int_or("axis", 1), rank)));
}

Value simulated(const Node& node) {
  const Node* quantize = node.input(0).produced_by(Op::QuantizeLinear);
  const DType dtype = node.input(0).dtype();
  const Value steps =
      quantize == nullptr
          ? cast(node.input(0), DType::F32)
          : clamp(unary(Op::Round, cast(quantize->input(0), DType::F32) / parameter(*quantize, 1)) +
                      parameter(*quantize, 2),
                  lowest_integer(dtype), highest_integer(dtype));
  return cast((steps - parameter(node, 2)) * parameter(node, 1), node.output().dtype());
}

bool needs_simulating(const Node& node, const Legality& legality) {
  if (node.op != Op::DequantizeLinear || !is_integer(node.input(0).dtype())) return false;
  const Node* quantize = node.input(0).produced_by(Op::QuantizeLinear);
  if (node.attributes.has("block_size") || (quantize && quantize->attributes.has("block_size"))) {
    return false;
  }
  if (quantize == nullptr) return node.input(0).constant() != nullptr && legality.obstacle(node);
  return legality.obstacle(node) || legality.obstacle(*quantize);
}

}  // namespace

void simulate_rejected_quantization(Graph& graph, const Legality& legality,
                                    Diagnostics& diagnostics) {
  bool is_needed = false;
  for_each_node(graph.body,
                [&](const Node& node) { is_needed |= needs_simulating(node, legality); });
  if (!is_needed) return;
  Builder b(graph, diagnostics);
  b.rewrite([&](const Node& node) {
    return needs_simulating(node, legality) ? Values{simulated(node)} : std::optional<Values>();
  });
}

}  // namespace opcast
