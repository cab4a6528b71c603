// int8-dynamic: each run finds the range of a product's input, and multiplies integers.
#include "builder/ops.h"
#include "precision/modes.h"

namespace opcast {
namespace {

// The largest magnitude in each row, or near enough, and never 0.
Value row_sizes(Value x) {
  constexpr double kSmallest = 1e-30;
  constexpr double kLowestOfGelu = 0.17;
  const Value largest = reduce_max(x, {-1}, true);
  if (x.produced_by(Op::Relu) != nullptr) return maximum(largest, kSmallest);
  if (x.produced_by(Op::Gelu) != nullptr) return maximum(largest, kLowestOfGelu);
  return maximum(maximum(largest, -reduce_min(x, {-1}, true)), kSmallest);
}

// One range serves a whole tensor, so a single large row, such as that of a separator token, would
// round the others away. A norm makes its rows alike, and attention averages them.
bool may_have_uneven_rows(Value x) {
  if (x.numel() == x.dim(-1) || norm_behind(x) != nullptr) return false;
  const Node* source = x->producer;
  while (source != nullptr && (has_trait(source->op, kKeepsOrder) || source->op == Op::Transpose)) {
    source = source->input(0)->producer;
  }
  return source == nullptr || source->op != Op::Attention;
}

}  // namespace

Value dynamic_product(const Node& node, const StoredWeight& stored) {
  const QuantisedMatrix& matrix = stored.matrix;
  Builder& b = node.output().builder();
  Value x = left_operand(node);
  const bool evens_rows = may_have_uneven_rows(x);
  x = cast(x, DType::F32);
  if (!matrix.rounding().factors.empty()) x = divided_by_channel(x, matrix.rounding().factors);
  const Value sizes = evens_rows ? row_sizes(x) : Value();
  if (sizes) x = x * unary(Op::Reciprocal, sizes);

  // onnxruntime makes one kernel of exactly these nodes.
  const Values input = b.emit_all(Op::DynamicQuantizeLinear, {x});
  const std::string& name = stored.weight.name;
  const Value integers = b.constant(matrix.integers(DType::I8).permuted({1, 0}), name);
  const Value scales = b.constant(matrix.scales().reshaped({matrix.rows()}), name + ".scales");
  const Value sums =
      emit(Op::MatMulInteger, {input[0], integers, input[2], b.integer(0, DType::I8)});
  const Value floats = cast(sums, DType::F32);
  const Value product = floats * (input[1] * scales);
  return finished_product(node, sizes ? product * sizes : product);
}

}  // namespace opcast
