// Recognises formulas that have an op of their own. Where an opset lacks that op, the legaliser
// spells it out again, in the form that runtimes fuse.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "builder/ops.h"
#include "optimise/match.h"
#include "optimise/rewrites.h"

namespace opcast {
namespace {

// A product, whatever its brackets, with its one-element constants gathered into the coefficient.
struct Product {
  double coefficient = 1;
  Values factors;

  bool is(double number, const Values& expected) const {
    return std::abs(coefficient - number) <= 1e-6 * std::abs(number) && factors == expected;
  }
};

void gather_factors(Value value, Value atom, Product& product, int depth);

void gather_operands(const Node& node, Value atom, Product& product, int depth) {
  const std::optional<double> right = constant_number(node.input(1));
  if (node.op == Op::Mul) {
    for (const Value input : node.inputs) gather_factors(input, atom, product, depth + 1);
  } else if (node.op == Op::Div && right) {
    product.coefficient /= *right;
    gather_factors(node.input(0), atom, product, depth + 1);
  } else if (node.op == Op::Pow && node.input(0) == atom && (right == 2 || right == 3)) {
    product.factors.insert(product.factors.end(), right == 2 ? 2 : 3, atom);
  } else {
    product.factors.push_back(node.output());
  }
}

// `atom` is left whole, even if it is a product itself.
void gather_factors(Value value, Value atom, Product& product, int depth) {
  constexpr int kDeepest = 4;
  const Node* node = value->producer;
  if (const std::optional<double> number = constant_number(value)) {
    product.coefficient *= *number;
  } else if (value == atom || !node || node->inputs.size() != 2 || depth == kDeepest) {
    product.factors.push_back(value);
  } else {
    gather_operands(*node, atom, product, depth);
  }
}

Product product_of(Value value, Value atom) {
  Product product;
  gather_factors(value, atom, product, 0);
  return product;
}

// y, if the value is y + 1.
Value without_one(Value value) {
  const Node* sum = value.produced_by(Op::Add);
  const std::optional<WithConstant> terms = sum ? split_off_constant(*sum) : std::nullopt;
  return terms && is_about(terms->constant, 1) ? terms->variable : Value();
}

// Whether `argument` is sqrt(2/pi) * (x + 0.044715 x^3), with or without x taken out.
bool is_tanh_argument(Value argument, Value x) {
  constexpr double kCubic = 0.044715;
  const double scale = std::sqrt(2 / std::numbers::pi);
  const Product product = product_of(argument, x);
  for (const Value factor : product.factors) {
    const Node* sum = factor == x ? nullptr : factor.produced_by(Op::Add);
    if (!sum) continue;
    if (product.is(scale, {x, factor}) || product.is(scale, {factor, x})) {
      const Value square = without_one(factor);
      return square && product_of(square, x).is(kCubic, {x, x});
    }
    const Value cube = sum->input(sum->input(0) == x ? 1 : 0);
    return product.is(scale, {factor}) && std::ranges::count(sum->inputs, x) == 1 &&
           product_of(cube, x).is(kCubic, {x, x, x});
  }
  return false;
}

// The gate is 1 + erf(...) or 1 + tanh(...).
Value gelu_of(const Node& node, Value x, Value gate) {
  if (x.type() != node.output().type()) return {};
  Product product;
  gather_operands(node, x, product, 0);
  if (!product.is(0.5, {x, gate}) && !product.is(0.5, {gate, x})) return {};
  const Node& curve = *without_one(gate)->producer;
  if (curve.op == Op::Erf) {
    const bool matches = product_of(curve.input(0), x).is(1 / std::numbers::sqrt2, {x});
    return matches ? unary(Op::Gelu, x) : Value();
  }
  return is_tanh_argument(curve.input(0), x) ? unary(Op::Gelu, x, {{"approximate", "tanh"}})
                                             : Value();
}

// The values that a product is made of, at every level of its brackets.
void add_subproducts(const Node& node, Values& found, int levels) {
  for (const Value input : node.inputs) {
    if (input.constant()) continue;
    found.push_back(input);
    const Node* inner = input->producer;
    if (levels > 1 && inner && (inner->op == Op::Mul || inner->op == Op::Div)) {
      add_subproducts(*inner, found, levels - 1);
    }
  }
}

// x, if the value is the mean of x over its last axis, with that axis kept.
Value averaged_rows(Value value) {
  const Node* mean = value.produced_by(Op::ReduceMean);
  if (!mean || mean->attributes.int_or("keepdims", 1) == 0) return {};
  return constant_ints(mean->input(1)) == Ints{value.rank() - 1} ? mean->input(0) : Value();
}

// v, if the node is x / sqrt(v) or x * rsqrt(v) with x on the given side.
Value under_root(const Node& node, size_t side) {
  Value root = node.input(1 - side);
  if (node.op == Op::Div) {
    if (side != 0) return {};
  } else if (const Node* power = root.produced_by(Op::Pow)) {
    return is_about(power->input(1), -0.5) ? power->input(0) : Value();
  } else if (const Node* inverse = root.produced_by(Op::Reciprocal)) {
    root = inverse->input(0);
  } else if (const Node* ratio = root.produced_by(Op::Div); ratio && is_about(ratio->input(0), 1)) {
    root = ratio->input(1);
  } else {
    return {};
  }
  return root.produced_by(Op::Sqrt) ? root->producer->input(0) : Value();
}

// x, if the value is x with its last axis' halves (a, b) turned into (-b, a).
Value before_half_turn(Value value) {
  const Node* joined = value.produced_by(Op::Concat);
  if (!joined || joined->inputs.size() != 2 || value.rank() != 4 ||
      wrap_axis(joined->attributes.int_or("axis", 0), 4) != 3) {
    return {};
  }
  const Node* negated = joined->input(0).produced_by(Op::Neg);
  const std::optional<Part> back = negated ? as_part(negated->input(0)) : std::nullopt;
  const std::optional<Part> front = as_part(joined->input(1));
  if (!back || !front || front->whole != back->whole || front->axis != 3 || back->axis != 3 ||
      front->start != 0 || back->start != front->length || back->length != front->length ||
      front->whole.shape() != value.shape()) {
    return {};
  }
  return front->whole;
}

// Whether the node looks up or slices a table without touching its last axis.
bool picks_rows(const Node& node) {
  if (node.op != Op::Gather && node.op != Op::Slice) return false;
  const std::optional<Ints> axes = node.op == Op::Gather ? Ints{node.attributes.int_or("axis", 0)}
                                                         : constant_ints(node.input(3));
  const int64_t rank = node.input(0).rank();
  const auto is_last = [&](int64_t axis) { return wrap_axis(axis, rank) == rank - 1; };
  return axes && std::ranges::none_of(*axes, is_last);
}

// One half of a table whose last axis holds the same numbers twice, or null.
Value repeated_half(Value table, int depth = 0) {
  if (!table->producer || table.rank() == 0 || depth == kLookBack) return {};
  const Node& node = *table->producer;
  if (const Tensor* values = table.constant()) {
    constexpr int64_t kMostCompared = 1 << 20;
    const int64_t half = values->shape().back() / 2;
    if (values->numel() > kMostCompared) return {};
    const Tensor front = values->sliced(-1, 0, half);
    if (front.floats() != values->sliced(-1, half, half).floats()) return {};
    return table.builder().constant(front, table->name);
  }
  if (node.op == Op::Concat) {
    const bool is_twice = node.inputs.size() == 2 && node.input(0) == node.input(1) &&
                          node.input(0).dim(-1) * 2 == table.dim(-1);
    return is_twice ? node.input(0) : Value();
  }
  if ((has_trait(node.op, kKeepsOrder) || node.op == Op::Expand) && node.input(0).rank() > 0 &&
      node.input(0).dim(-1) == table.dim(-1)) {
    const Value half = repeated_half(node.input(0), depth + 1);
    if (!half) return {};
    Dims shape = table.shape();
    shape.back() = half.dim(-1);
    return node.op == Op::Expand ? expand(half, shape) : reshape_simply(half, shape);
  }
  if (picks_rows(node)) {
    Values inputs = node.inputs;
    inputs[0] = repeated_half(inputs[0], depth + 1);
    if (!inputs[0]) return {};
    Type type = table.type();
    type.shape.back() = inputs[0].dim(-1);
    return emit(node.op, inputs, node.attributes, type);
  }
  if (!has_trait(node.op, kElementwise)) return {};
  Values inputs = node.inputs;
  for (Value& input : inputs) {
    if (input.rank() == 0 || input.dim(-1) == 1) continue;
    input = repeated_half(input, depth + 1);
    if (!input) return {};
  }
  return with_inputs(node, inputs);
}

// A table that broadcasts over the heads of `x`, as the op takes it: [batch, positions, half].
Value rotary_table(Value table, Value x) {
  Dims shape = table.shape();
  if (shape.size() < 2 || shape.size() > 4) return {};
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  if (shape[1] != 1 || shape[2] != x.dim(2) || shape[3] != x.dim(3)) return {};
  const Value half = repeated_half(table);
  if (!half) return {};
  return expand(reshape_simply(half, {shape[0], shape[2], half.dim(-1)}),
                {x.dim(0), x.dim(2), half.dim(-1)});
}

}  // namespace

// x / sqrt(mean(x^2) + epsilon). Its gain and bias are folded in afterwards, like any factor.
Value recognise_norm(const Node& node) {
  for (size_t side = 0; side < 2; ++side) {
    const Value x = node.input(side);
    const Value padded = under_root(node, side);
    const Node* sum = padded ? padded.produced_by(Op::Add) : nullptr;
    const std::optional<WithConstant> terms = sum ? split_off_constant(*sum) : std::nullopt;
    if (!terms || x.dtype() != DType::F32 || x.type() != node.output().type()) continue;
    const std::optional<double> epsilon = constant_number(terms->constant);
    const Value squares = averaged_rows(terms->variable);
    if (!epsilon || !squares || !product_of(squares, x).is(1, {x, x}) || !x.dim(-1).is_static() ||
        x.numel() == 0) {
      continue;
    }
    const Tensor one = Tensor::from_floats(x.dtype(), {1}, {1});
    const Value gain = x.builder().constant(one.expanded({x.dim(-1).value()}));
    const Attributes attributes = {{"axis", -1}, {"epsilon", *epsilon}};
    const Node* centred = x.produced_by(Op::Sub);
    if (centred && averaged_rows(centred->input(1)) == centred->input(0)) {
      return emit(Op::LayerNormalization, {centred->input(0), gain}, attributes);
    }
    return emit(Op::RMSNormalization, {x, gain}, attributes);
  }
  return {};
}

Value recognise_gelu(const Node& node) {
  if (node.output().dtype() != DType::F32) return {};
  Values parts;
  add_subproducts(node, parts, 2);
  for (const Value gate : parts) {
    const Value curve = without_one(gate);
    if (!curve || (!curve.produced_by(Op::Erf) && !curve.produced_by(Op::Tanh))) continue;
    for (const Value x : parts) {
      if (const Value gelu = gelu_of(node, x, gate)) return gelu;
    }
  }
  return {};
}

// x * cos + half_turn(x) * sin
Value recognise_rotary_embedding(const Node& node) {
  for (size_t side = 0; side < 4; ++side) {
    const Node* straight = node.input(side % 2).produced_by(Op::Mul);
    const Node* turned = node.input(1 - side % 2).produced_by(Op::Mul);
    if (!straight || !turned || !is_float(node.output().dtype())) return {};
    const Value x = before_half_turn(turned->input(side / 2));
    if (!x || x.type() != node.output().type() || std::ranges::count(straight->inputs, x) != 1) {
      continue;
    }
    const Value cosines = rotary_table(straight->input(straight->input(0) == x ? 1 : 0), x);
    const Value sines = cosines ? rotary_table(turned->input(1 - side / 2), x) : Value();
    if (sines) return emit(Op::RotaryEmbedding, {x, cosines, sines});
  }
  return {};
}

}  // namespace opcast
