#include "legalise/plain_axes.h"

#include <algorithm>

#include "builder/infer.h"

namespace opcast {
namespace {

// Reshapes what `x` was itself reshaped from, so that `x` may go unused.
Value regrouped(Value x, const Dims& shape) {
  while (x->producer != nullptr && has_trait(x->producer->op, kKeepsOrder)) {
    x = x->producer->input(0);
  }
  return reshape(x, shape);
}

// All before `axis`, that axis, and all after it.
Dims around(const Dims& shape, int64_t axis) {
  const auto middle = shape.begin() + axis;
  return {product({shape.begin(), middle}), *middle, product({middle + 1, shape.end()})};
}

// Runs `step` on the middle axis of three. It may change that axis's size.
Value along(Value x, int64_t axis, const std::function<Value(Value)>& step) {
  const Value result = step(regrouped(x, around(x.shape(), axis)));
  Dims shape = x.shape();
  shape[static_cast<size_t>(axis)] = result.dim(1);
  return regrouped(result, shape);
}

Values with_shapes_of(const Node& node, Values results) {
  for (size_t index = 0; index < results.size(); ++index) {
    results[index] = regrouped(results[index], node.outputs[index].shape());
  }
  return results;
}

// Merges neighbouring axes along which each operand is broadcast alike. `shapes` have the result's
// rank, and the last is the result's.
std::vector<Dims> merge_axes(const std::vector<Dims>& shapes) {
  std::vector<Dims> merged(shapes.size());
  for (size_t axis = 0; axis < shapes.back().size(); ++axis) {
    if (shapes.back()[axis] == 1) continue;
    bool joins = !merged.back().empty();
    for (size_t index = 0; joins && index < shapes.size(); ++index) {
      const Dim &size = shapes[index][axis], &before = merged[index].back();
      joins = (size == 1 && before == 1) ||
              (size == shapes.back()[axis] && before == merged.back().back());
    }
    for (size_t index = 0; index < shapes.size(); ++index) {
      if (!joins) merged[index].emplace_back(1);
      merged[index].back() = merged[index].back() * shapes[index][axis];
    }
  }
  for (Dims& shape : merged) {
    if (shape.size() < 2) shape.insert(shape.begin(), 2 - shape.size(), 1);
  }
  return merged;
}

Dims with_rank(Dims shape, int64_t rank) {
  shape.insert(shape.begin(), static_cast<size_t>(rank) - shape.size(), 1);
  return shape;
}

// The first `count` operands broadcast to the result.
Values broadcasting(Builder& b, const Node& node, size_t count) {
  std::vector<Dims> shapes;
  shapes.reserve(count + 1);
  for (size_t index = 0; index < count; ++index) {
    shapes.push_back(with_rank(node.input(index).shape(), node.output().rank()));
  }
  shapes.push_back(node.output().shape());
  shapes = merge_axes(shapes);
  Values inputs = node.inputs;
  for (size_t index = 0; index < count; ++index) {
    inputs[index] = regrouped(inputs[index], shapes[index]);
  }
  if (node.op == Op::Expand) inputs[1] = b.sizes(shapes.back());
  const Type type{node.output().dtype(), shapes.back()};
  return with_shapes_of(node, {emit(node.op, inputs, node.attributes, type)});
}

// Brings the axes to their places from the front, one run of neighbours at a time.
Values transposed_in_steps(const Node& node) {
  const Value source = node.input(0);
  Ints wanted = node.attributes.at("perm").as_ints(), now = axis_range(0, source.rank());
  for (Ints* order : {&wanted, &now}) {
    std::erase_if(*order, [&](int64_t axis) { return source.dim(axis) == 1; });
  }
  const auto size_of = [&](Ints::iterator first, Ints::iterator end) {
    Dim size = 1;
    for (; first != end; ++first) size = size * source.dim(*first);
    return size;
  };
  Value x = source;
  for (auto place = now.begin(); place != now.end(); ++place) {
    const auto next = wanted.begin() + (place - now.begin());
    const auto first = std::find(place, now.end(), *next);
    if (first == place) continue;
    const auto end = std::mismatch(first, now.end(), next).first;
    x = swap_axes(regrouped(x, {size_of(now.begin(), place), size_of(place, first),
                                size_of(first, end), size_of(end, now.end())}),
                  1, 2);
    std::rotate(place, first, end);
  }
  return with_shapes_of(node, {x});
}

// For an op that works along the attribute `axis`, in its first `count` operands.
Values on_middle_axis(Builder& b, const Node& node, int64_t usual_axis, size_t count) {
  const int64_t axis = wrap_axis(node.attributes.int_or("axis", usual_axis), node.input(0).rank());
  // The last axis stays the last, which is the only one that some kernels take.
  const size_t rank = axis + 1 == node.input(0).rank() ? 2 : 3;
  Values inputs = node.inputs;
  for (size_t index = 0; index < count; ++index) {
    Dims shape = around(inputs[index].shape(), axis);
    shape.resize(rank);
    inputs[index] = regrouped(inputs[index], shape);
  }
  Attributes attributes = node.attributes;
  attributes.set("axis", 1);
  if (node.op == Op::ArgMax || node.op == Op::ArgMin) attributes.set("keepdims", 1);
  if (node.op == Op::Gather) inputs[1] = regrouped(inputs[1], {inputs[1].numel()});
  return with_shapes_of(node, b.emit_all(node.op, inputs, attributes));
}

Values indexed_by_element(Builder& b, const Node& node) {
  const int64_t axis = wrap_axis(node.attributes.int_or("axis", 0), node.input(0).rank());
  Dims others = node.input(1).shape();
  others[static_cast<size_t>(axis)] = node.input(0).dim(axis);
  return others == node.input(0).shape() ? on_middle_axis(b, node, 0, node.inputs.size())
                                         : Values();
}

// Gathers the reduced axes at the end of a matrix, unless they are neighbours already.
Values reduced(Builder& b, const Node& node) {
  if (!node.input(1) || node.input(1).constant() == nullptr) return {};
  const Ints axes = node.input(1).constant()->ints();
  const Value x = node.input(0);
  Dim count = 1;
  Dims kept;
  Ints order;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) != 0) {
      count = count * x.dim(axis);
    } else {
      kept.push_back(x.dim(axis));
      order.push_back(axis);
    }
  }
  order.insert(order.end(), axes.begin(), axes.end());
  const auto front = kept.begin() + axes.front();
  const Value rows =
      axes.back() - axes.front() + 1 == std::ssize(axes)
          ? regrouped(x, {product({kept.begin(), front}), count, product({front, kept.end()})})
          : regrouped(transpose(x, order), {product(kept), count});
  Attributes attributes = node.attributes;
  attributes.set("keepdims", 1);
  return with_shapes_of(node, {emit(node.op, {rows, b.ints({1})}, attributes)});
}

Values summed_up(Builder& b, const Node& node) {
  const std::optional<double> axis = constant_number(node.input(1));
  if (!axis) return {};
  const auto step = [&](Value x) { return emit(Op::CumSum, {x, b.integer(1)}, node.attributes); };
  return {along(node.input(0), wrap_axis(static_cast<int64_t>(*axis), node.input(0).rank()), step)};
}

Values sliced(Builder& b, const Node& node) {
  const std::optional<Dims> starts = known_elements(node.input(1));
  const std::optional<Dims> ends = known_elements(node.input(2));
  const bool has_steps = node.input(4) && node.input(4).constant() != nullptr;
  if (!starts || !ends || !node.input(3) || !node.input(3).constant()) return {};
  if (node.input(4) && !has_steps) return {};
  const Ints axes = node.input(3).constant()->ints();
  const Ints steps = has_steps ? node.input(4).constant()->ints() : Ints(axes.size(), 1);
  Value x = node.input(0);
  for (size_t i = 0; i < axes.size(); ++i) {
    x = along(x, wrap_axis(axes[i], x.rank()), [&](Value rows) {
      return emit(Op::Slice, {rows, b.sizes({starts->at(i)}), b.sizes({ends->at(i)}), b.ints({1}),
                              b.ints({steps[i]})});
    });
  }
  return with_shapes_of(node, {x});
}

// Pad and Tile, whose second operand has its entries in runs of one for each axis.
Values grown(Builder& b, const Node& node, int64_t neutral) {
  const std::optional<Dims> amounts = known_elements(node.input(1));
  if (!amounts || node.input(3)) return {};
  Value x = node.input(0);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    Dims own;
    for (int64_t index = axis; index < std::ssize(*amounts); index += x.rank()) {
      own.insert(own.end(), {neutral, neutral, amounts->at(static_cast<size_t>(index)), neutral});
    }
    if (std::ranges::count(own, Dim(neutral)) == std::ssize(own)) continue;
    // As the height of an image, since some kernels pad nothing else.
    x = along(x, axis, [&](Value rows) {
      Values inputs = node.inputs;
      inputs[0] = regrouped(rows, with_rank(rows.shape(), 4));
      inputs[1] = b.sizes(own);
      const Value image = emit(node.op, inputs, node.attributes);
      return regrouped(image, {image.dim(1), image.dim(2), image.dim(3)});
    });
  }
  return {x};
}

Values product_of_stacks(const Node& node) {
  Value left = node.input(0), right = node.input(1);
  if (left.rank() == 1) left = regrouped(left, {1, left.dim(0)});
  if (right.rank() == 1) right = regrouped(right, {right.dim(0), 1});
  if (right.rank() == 2) {
    const Dim rows = product({left.shape().begin(), left.shape().end() - 1});
    return with_shapes_of(node, {matmul(regrouped(left, {rows, left.dim(-1)}), right)});
  }
  const auto batch_of = [](Value x) { return Dims(x.shape().begin(), x.shape().end() - 2); };
  const Dims batch = broadcast_shapes(batch_of(left), batch_of(right));
  const auto stacked = [&](Value x) {
    Dims whole = batch;
    whole.insert(whole.end(), {x.dim(-2), x.dim(-1)});
    return regrouped(expand(x, whole), {product(batch), x.dim(-2), x.dim(-1)});
  };
  return with_shapes_of(node, {matmul(stacked(left), stacked(right))});
}

Values normalised_rows(const Node& node) {
  const Dims& shape = node.input(0).shape();
  const auto middle =
      shape.begin() + wrap_axis(node.attributes.int_or("axis", -1), std::ssize(shape));
  const Dim width = product({middle, shape.end()});
  Values inputs = {regrouped(node.input(0), {1, product({shape.begin(), middle}), width})};
  for (size_t index = 1; node.input(index); ++index) {
    if (node.input(index).numel() != width) return {};
    inputs.push_back(regrouped(node.input(index), {width}));
  }
  Attributes attributes = node.attributes;
  attributes.set("axis", -1);
  return node.outputs.size() == 1 ? with_shapes_of(node, {emit(node.op, inputs, attributes)})
                                  : Values();
}

// For an op that treats all the positions of a channel alike.
Values on_flat_image(const Node& node) {
  const Dims& shape = node.input(0).shape();
  if (node.outputs.size() != 1) return {};
  Values inputs = node.inputs;
  inputs[0] =
      regrouped(inputs[0], {shape[0], shape[1], 1, product({shape.begin() + 2, shape.end()})});
  return with_shapes_of(node, {emit(node.op, inputs, node.attributes)});
}

// A window along one axis, as one over an image of height 1.
Values on_one_row(Builder& b, const Node& node) {
  if (node.input(0).rank() != 3) return {};
  Values inputs = node.inputs;
  for (Value& x : inputs) {
    if (x && x.rank() == 3) x = unsqueeze(x, {2});
  }
  Attributes attributes = node.attributes;
  for (const auto& [name, value] : node.attributes) {
    if (value.kind() != Attribute::Kind::Ints) continue;
    const int64_t neutral = name == "pads" || name == "output_padding" ? 0 : 1;
    Ints both;
    for (const int64_t number : value.as_ints()) both.insert(both.end(), {neutral, number});
    attributes.set(name, both);
  }
  Types types = types_of(node.outputs);
  for (Type& type : types) type.shape.insert(type.shape.begin() + 2, 1);
  return with_shapes_of(node, b.emit_typed(node.op, inputs, attributes, types));
}

}  // namespace

Values on_plain_axes(Builder& b, const Node& node) {
  if (has_trait(node.op, kElementwise)) return broadcasting(b, node, node.inputs.size());
  if (has_trait(node.op, kReduction)) return reduced(b, node);
  switch (node.op) {
    case Op::Clip:
    case Op::Expand:
      return broadcasting(b, node, 1);
    case Op::Transpose:
      return transposed_in_steps(node);
    case Op::Softmax:
    case Op::LogSoftmax:
    case Op::TopK:
      return on_middle_axis(b, node, -1, 1);
    case Op::ArgMax:
    case Op::ArgMin:
    case Op::Gather:
    case Op::Split:
      return on_middle_axis(b, node, 0, 1);
    case Op::Concat:
      return on_middle_axis(b, node, 0, node.inputs.size());
    case Op::GatherElements:
    case Op::ScatterElements:
      return indexed_by_element(b, node);
    case Op::CumSum:
      return summed_up(b, node);
    case Op::Slice:
      return sliced(b, node);
    case Op::Pad:
      return grown(b, node, 0);
    case Op::Tile:
      return grown(b, node, 1);
    case Op::MatMul:
      return product_of_stacks(node);
    case Op::LayerNormalization:
    case Op::RMSNormalization:
      return normalised_rows(node);
    case Op::BatchNormalization:
    case Op::InstanceNormalization:
    case Op::GlobalAveragePool:
    case Op::GlobalMaxPool:
      return on_flat_image(node);
    case Op::Conv:
    case Op::ConvTranspose:
    case Op::MaxPool:
    case Op::AveragePool:
    case Op::LpPool:
      return on_one_row(b, node);
    default:
      return {};
  }
}

void lower_ranks(Graph& graph, int64_t highest_rank, Diagnostics& diagnostics) {
  const auto is_too_high = [&](Value x) { return x && x.rank() > highest_rank; };
  const auto needs_lowering = [&](const Node& node) {
    return std::ranges::any_of(node.inputs, is_too_high) ||
           std::ranges::any_of(node.outputs, is_too_high);
  };
  bool is_needed = false;
  for_each_node(graph.body, [&](const Node& node) { is_needed |= needs_lowering(node); });
  if (!is_needed) return;

  Builder b(graph, diagnostics);
  std::vector<Op> under_way;  // so that an op whose plain form is still too high is left alone
  b.rewrite([&](const Node& node) -> std::optional<Values> {
    if (!needs_lowering(node) || std::ranges::count(under_way, node.op) != 0) return std::nullopt;
    under_way.push_back(node.op);
    const Values results = has_trait(node.op, kKeepsOrder) ? with_shapes_of(node, {node.input(0)})
                                                           : on_plain_axes(b, node);
    under_way.pop_back();
    return results.empty() ? std::optional<Values>() : results;
  });
}

}  // namespace opcast
