#include "legalise/branch_sizes.h"

#include <algorithm>
#include <unordered_set>

#include "builder/ops.h"

namespace opcast {
namespace {

using Shapes = std::vector<Dims>;

Shapes operand_shapes(const Node& node) {
  Shapes shapes;
  for (const Value x : node.inputs) shapes.push_back(x ? x.shape() : Dims());
  return shapes;
}

// The axes before the last `skipped` are 1, or as in `result`.
void broadcast_to(Dims& shape, const Dims& result, size_t skipped = 0) {
  for (size_t back = skipped + 1; back <= std::min(shape.size(), result.size()); ++back) {
    Dim& size = shape[shape.size() - back];
    if (size != 1) size = result[result.size() - back];
  }
}

void agree(Dim& a, Dim& b) { a = b = b.is_static() ? b : a; }

void hold_the_kernel(Dims& shape, const Dims& weight, const Attributes& attributes) {
  const size_t axes = shape.size() - 2;
  const Ints pads = attributes.ints_or("pads", Ints(2 * axes, 0));
  const Ints dilations = attributes.ints_or("dilations", Ints(axes, 1));
  for (size_t i = 0; i < axes; ++i) {
    const Dim least = (weight[i + 2] - 1) * dilations[i] + 1 - pads[i] - pads[axes + i];
    if (!known_le(least, 1)) shape[i + 2] = max(shape[i + 2], least);
  }
}

// The shapes with which the node's operands are sure to fit. A Reshape's is flat.
Shapes fitting_shapes(const Node& node) {
  Shapes shapes = operand_shapes(node);
  if (node.outputs.empty() || node.output().type().kind != Type::Kind::Tensor) return shapes;
  const Dims& result = node.output().shape();
  const auto axis_or = [&](int64_t usual) {
    return wrap_axis(node.attributes.int_or("axis", usual), std::ssize(result));
  };
  if (has_trait(node.op, kElementwise)) {
    for (Dims& shape : shapes) broadcast_to(shape, result);
  } else if (node.op == Op::Concat) {
    const int64_t axis = axis_or(0);
    for (Dims& shape : shapes) {
      const Dim length = shape[axis];
      (shape = result)[axis] = length;
    }
  } else if (node.op == Op::Split && node.input(1) && node.input(1).constant() != nullptr) {
    Dim& length = shapes[0][axis_or(0)] = 0;
    for (const Value piece : node.outputs) length = length + piece.dim(axis_or(0));
  } else if (node.op == Op::TopK) {
    const Dim& count = result[axis_or(-1)];
    if (count.is_static()) shapes[0][axis_or(-1)] = max(shapes[0][axis_or(-1)], count);
  } else if (node.op == Op::Conv) {
    hold_the_kernel(shapes[0], shapes[1], node.attributes);
  } else if (node.op == Op::MatMul) {
    agree(shapes[0].back(), shapes[1][std::max<size_t>(shapes[1].size(), 2) - 2]);
    if (shapes[0].size() > 1 && shapes[1].size() > 1) {
      for (Dims& shape : shapes) broadcast_to(shape, result, 2);
    }
  } else if (node.op == Op::Gemm) {
    agree(shapes[0][1 - node.attributes.int_or("transA", 0)],
          shapes[1][node.attributes.int_or("transB", 0)]);
  } else if (node.op == Op::Reshape && node.input(1).contents() != nullptr) {
    if (node.input(0).numel() != product(result)) shapes[0] = {product(result)};
  } else if (node.op == Op::Squeeze && node.input(1) && node.input(1).constant() != nullptr) {
    for (const int64_t axis : node.input(1).constant()->ints()) {
      shapes[0][wrap_axis(axis, node.input(0).rank())] = 1;
    }
  }
  return shapes;
}

// Repeating the last element also does what broadcasting would, if there is only one.
Value resized(Value x, const Dims& shape) {
  if (x.rank() != std::ssize(shape)) x = flatten(x);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) == shape[axis]) continue;
    const Value places = minimum(iota(x.builder(), shape[axis]), max(x.dim(axis) - 1, 0));
    if (!known_le(1, x.dim(axis))) {
      Dims spare = x.shape();
      spare[axis] = 1;
      x = concat({x, full(x.builder(), spare, 0, x.dtype())}, axis);
    }
    x = gather(x, places, axis);
  }
  return x;
}

}  // namespace

bool fit_sizes_in_branches(Graph& graph, Diagnostics& diagnostics) {
  std::unordered_set<const Node*> misfits;
  const auto survey = [&](const Node& node) {
    if (fitting_shapes(node) != operand_shapes(node)) misfits.insert(&node);
  };
  for_each_node(graph.body, [&](const Node& node) {
    if (node.op != Op::If) return;
    for (const Region& side : node.regions) for_each_node(side, survey);
  });
  if (misfits.empty()) return false;
  Builder b(graph, diagnostics, Builder::SizeMode::Concrete);
  b.rewrite([&](const Node& node) -> std::optional<Values> {
    if (misfits.erase(&node) == 0) return std::nullopt;
    const Shapes shapes = fitting_shapes(node);
    Values inputs = node.inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i]) inputs[i] = resized(inputs[i], shapes[i]);
    }
    if (node.op == Op::Reshape) return Values{reshape(inputs[0], node.output().shape())};
    return b.emit_typed(node.op, inputs, node.attributes, types_of(node.outputs));
  });
  return true;
}

}  // namespace opcast
