#include "optimise/match.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "builder/ops.h"

namespace opcast {
namespace {

// The axes of `longer`, all of size 1, without which it is `shorter`.
std::optional<Ints> extra_unit_axes(const Dims& longer, const Dims& shorter) {
  Ints extra;
  size_t matched = 0;
  for (size_t axis = 0; axis < longer.size(); ++axis) {
    if (matched < shorter.size() && longer[axis] == shorter[matched]) {
      ++matched;
    } else if (longer[axis] == 1) {
      extra.push_back(static_cast<int64_t>(axis));
    } else {
      return std::nullopt;
    }
  }
  if (matched < shorter.size()) return std::nullopt;
  return extra;
}

}  // namespace

Node* sole_use_of(Value value, Op op) {
  return value && value->uses <= 1 ? value.produced_by(op) : nullptr;
}

Value with_inputs(const Node& node, Values inputs) {
  return emit(node.op, std::move(inputs), node.attributes);
}

bool is_layout(Op op) { return has_trait(op, kKeepsOrder) || op == Op::Transpose; }

Ints permutation_of(const Node& transpose) {
  Ints reversed = axis_range(0, transpose.output().rank());
  std::ranges::reverse(reversed);
  return transpose.attributes.ints_or("perm", reversed);
}

std::optional<Ints> constant_ints(Value value) {
  const Tensor* tensor = value ? value.constant() : nullptr;
  if (!tensor || !is_integer(tensor->dtype()) || tensor->numel() > 1024) return std::nullopt;
  return tensor->ints();
}

bool is_about(Value value, double number) {
  const std::optional<double> actual = constant_number(value);
  return actual && std::abs(*actual - number) <= 2e-7 * std::abs(number);
}

Value before_reshapes(Value value) {
  for (int step = 0; step < kLookBack && value->producer; ++step) {
    if (!has_trait(value->producer->op, kKeepsOrder)) break;
    value = value->producer->input(0);
  }
  return value;
}

bool counts_from_zero(Value value) {
  value = before_reshapes(value);
  if (const Node* range = value.produced_by(Op::Range)) {
    return value.dtype() == DType::I64 && constant_number(range->input(0)) == 0 &&
           constant_number(range->input(2)) == 1;
  }
  const std::optional<Ints> numbers = constant_ints(value);
  return numbers && *numbers == axis_range(0, std::ssize(*numbers));
}

std::optional<WithConstant> split_off_constant(const Node& node) {
  if (node.inputs.size() != 2) return std::nullopt;
  const Value a = node.input(0);
  const Value b = node.input(1);
  if ((a.constant() == nullptr) == (b.constant() == nullptr)) return std::nullopt;
  return b.constant() ? WithConstant{a, b} : WithConstant{b, a};
}

std::optional<Part> as_part(Value value) {
  if (const Node* split = value.produced_by(Op::Split)) {
    Part part{split->input(0), wrap_axis(split->attributes.int_or("axis", 0), value.rank())};
    if (!part.whole.dim(part.axis).is_static()) return std::nullopt;
    for (const Value output : split->outputs) {
      if (!output.dim(part.axis).is_static()) return std::nullopt;
      part.start += std::exchange(part.length, output.dim(part.axis).value());
      if (output == value) break;
    }
    return part;
  }
  const Node* slice = value.produced_by(Op::Slice);
  if (!slice || (slice->input(4) && constant_ints(slice->input(4)) != Ints{1})) return std::nullopt;
  const std::optional<Ints> starts = constant_ints(slice->input(1));
  const std::optional<Ints> axes = constant_ints(slice->input(3));
  if (!starts || !axes || axes->size() != 1) return std::nullopt;
  const int64_t axis = wrap_axis(axes->front(), value.rank());
  const Dim& size = slice->input(0).dim(axis);
  if (!size.is_static() || !value.dim(axis).is_static()) return std::nullopt;
  const int64_t start = starts->front() + (starts->front() < 0 ? size.value() : 0);
  return Part{slice->input(0), axis, std::clamp<int64_t>(start, 0, size.value()),
              value.dim(axis).value()};
}

int reshape_cost(const Dims& from, const Dims& to) {
  if (from == to) return 0;
  if (extra_unit_axes(from, to) || extra_unit_axes(to, from)) return 1;
  int computed = 0;
  bool may_be_empty = false;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (!to[axis].is_static() && (axis >= from.size() || from[axis] != to[axis])) {
      ++computed;
    } else if (!known_le(1, to[axis])) {
      may_be_empty = true;
    }
  }
  return computed == 0 || (computed == 1 && !may_be_empty) ? 1 : 2;
}

Value reshape_simply(Value x, const Dims& shape) {
  if (const std::optional<Ints> axes = extra_unit_axes(x.shape(), shape)) return squeeze(x, *axes);
  if (const std::optional<Ints> axes = extra_unit_axes(shape, x.shape()))
    return unsqueeze(x, *axes);
  return reshape(x, shape);
}

}  // namespace opcast
