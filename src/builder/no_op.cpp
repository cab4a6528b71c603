#include "builder/no_op.h"

#include <algorithm>
#include <cmath>

#include "builder/infer.h"
#include "builder/ops.h"

namespace opcast {
namespace {

bool is_number(Value value, double number) {
  const std::optional<double> actual = constant_number(value);
  return actual && *actual == number && !std::signbit(*actual);
}

// The other operand, if one of the two is `neutral`.
Value beside(const Node& node, double neutral) {
  if (is_number(node.input(1), neutral)) return node.input(0);
  return is_number(node.input(0), neutral) ? node.input(1) : Value();
}

bool all_are(const std::optional<Dims>& list, int64_t number) {
  return list && std::ranges::all_of(*list, [&](const Dim& dim) { return dim == number; });
}

// The value that the node returns, provided that the types are equal.
Value candidate(const Node& node) {
  const Value x = node.input(0);
  const auto x_if = [&](bool condition) { return condition ? x : Value(); };
  switch (node.op) {
    case Op::Identity:
    case Op::Cast:
    case Op::Reshape:
    case Op::Flatten:
    case Op::Squeeze:
    case Op::Unsqueeze:
    case Op::Expand:
    case Op::Tile:
    case Op::Split:
      return x;
    case Op::Concat:
      return x_if(node.inputs.size() == 1);
    case Op::Transpose:
      return x_if(node.attributes.ints_or("perm", {}) == axis_range(0, x.rank()));
    case Op::Slice:
      return x_if(!node.input(4) || all_are(known_elements(node.input(4)), 1));
    case Op::Pad:
      return x_if(all_are(known_list(node.inputs, node.attributes, 1, "pads"), 0));
    case Op::Clip:
      return x_if(!node.input(1) && !node.input(2) && node.attributes.empty());
    case Op::Floor:
    case Op::Ceil:
    case Op::Round:
      return x_if(is_integer_or_bool(x.dtype()));
    // Adding 0 to a float turns -0 into 0.
    case Op::Add:
      return is_integer(x.dtype()) ? beside(node, 0) : Value();
    case Op::Sub:
      return x_if(is_number(node.input(1), 0));
    case Op::Mul:
    case Op::And:
      return beside(node, 1);
    case Op::Or:
    case Op::Xor:
      return beside(node, 0);
    case Op::Div:
    case Op::Pow:
      return x_if(is_number(node.input(1), 1));
    case Op::FloorDiv:
      return x_if(is_integer(x.dtype()) && is_number(node.input(1), 1));
    case Op::Not:
      return x.produced_by(Op::Not) ? x->producer->input(0) : Value();
    case Op::Where: {
      const std::optional<double> condition = constant_number(x);
      return condition ? node.input(*condition != 0 ? 1 : 2) : Value();
    }
    default:
      return {};
  }
}

}  // namespace

Value unchanged_operand(const Node& node) {
  if (node.outputs.size() != 1) return {};
  const Value same = candidate(node);
  return same && same.type() == node.output().type() ? same : Value();
}

}  // namespace opcast
