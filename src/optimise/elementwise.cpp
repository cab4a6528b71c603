// Rewrites for casts, logic and broadcasting. All are exact.
#include <optional>

#include "builder/ops.h"
#include "optimise/match.h"
#include "optimise/rewrites.h"

namespace opcast {
namespace {

// The smaller tensor that an Expand or a ConstantOfShape repeats, or null.
Value repeated_operand(Value value) {
  if (const Node* expanded = value.produced_by(Op::Expand)) return expanded->input(0);
  const Node* filled = value.produced_by(Op::ConstantOfShape);
  const Attribute* fill = filled ? filled->attributes.find("value") : nullptr;
  return fill ? value.builder().constant(fill->as_tensor().reshaped({})) : Value();
}

Value repeat_to(Value x, const Dims& shape) {
  if (!x.constant() || x.numel() != 1 || x.shape() == shape) return expand(x, shape);
  return emit(Op::ConstantOfShape, {x.builder().sizes(shape)},
              {{"value", x.constant()->reshaped({1})}}, {x.dtype(), shape});
}

}  // namespace

// A cast that loses nothing can be skipped.
Value simplify_cast(const Node& node) {
  const Value middle = node.input(0);
  const Node* inner = middle.produced_by(Op::Cast);
  if (!inner || !holds_exactly(middle.dtype(), inner->input(0).dtype())) return {};
  return cast(inner->input(0), node.output().dtype());
}

Value simplify_logic(const Node& node) {
  if (node.op == Op::Where) {
    if (node.input(1) == node.input(2) && node.input(1).type() == node.output().type()) {
      return node.input(1);
    }
    const Node* negation = node.input(0).produced_by(Op::Not);
    return negation ? where(negation->input(0), node.input(2), node.input(1)) : Value();
  }
  if (node.op == Op::Not) {
    // With NaN, a comparison and its opposite can both be false.
    const Node* test = node.input(0)->uses <= 1 ? node.input(0)->producer : nullptr;
    if (!test || (test->op != Op::LessOrEqual && test->op != Op::GreaterOrEqual) ||
        !is_integer(test->input(0).dtype())) {
      return {};
    }
    return emit(test->op == Op::LessOrEqual ? Op::Greater : Op::Less, test->inputs);
  }
  // A bool, as a number, equals 1 where it is true and 0 where it is not.
  const std::optional<WithConstant> operands = split_off_constant(node);
  const Node* widened = operands ? operands->variable.produced_by(Op::Cast) : nullptr;
  if (!widened || widened->input(0).type() != node.output().type()) return {};
  const std::optional<double> number = constant_number(operands->constant);
  if (number == 1) return widened->input(0);
  return number == 0 ? logical_not(widened->input(0)) : Value();
}

// No position is negative.
Value compare_positions(const Node& node) {
  if (constant_number(node.input(1)).value_or(1) > 0 || !counts_from_zero(node.input(0))) return {};
  const Value y = node.output();
  return repeat_to(y.builder().integer(node.op == Op::GreaterOrEqual ? 1 : 0, DType::Bool),
                   y.shape());
}

// Python's `max` of two integers only picks one. TensorRT takes a size from Where, but not from If.
Value choose_without_branching(const Node& node) {
  const Value y = node.output();
  if (y.type().kind != Type::Kind::Tensor || y.rank() != 0 || y.dtype() != DType::I64) return {};
  const Region& yes = node.regions.at(0);
  const Region& no = node.regions.at(1);
  if (!yes.nodes.empty() || !no.nodes.empty()) return {};
  return where(reshape(node.input(0), {}), yes.results.at(0), no.results.at(0));
}

// Computing before repeating is less work, and often the op's own broadcasting is all it takes.
Value postpone_expand(const Node& node) {
  const Dims& shape = node.output().shape();
  if (node.op == Op::Expand) {
    const Value source = repeated_operand(node.input(0));
    return source ? repeat_to(source, shape) : Value();
  }
  Values inputs = node.inputs;
  Dims narrower;
  bool one_dies = false;
  for (Value& input : inputs) {
    if (const Value source = repeated_operand(input)) {
      one_dies = one_dies || input->uses <= 1;
      input = source;
    }
    narrower = broadcast_shapes(narrower, input.shape());
  }
  if (inputs == node.inputs || (narrower != shape && !one_dies)) return {};
  return repeat_to(with_inputs(node, inputs), shape);
}

}  // namespace opcast
