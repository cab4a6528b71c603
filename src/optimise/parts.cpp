// Rewrites for taking tensors apart and putting them together.
#include <algorithm>
#include <optional>

#include "builder/ops.h"
#include "optimise/match.h"
#include "optimise/rewrites.h"

namespace opcast {
namespace {

struct SliceOperands {
  Ints starts, ends, axes, steps;
};

std::optional<SliceOperands> constant_slice(const Node& slice) {
  const std::optional<Ints> starts = constant_ints(slice.input(1));
  const std::optional<Ints> ends = constant_ints(slice.input(2));
  std::optional<Ints> axes = constant_ints(slice.input(3));
  if (!starts || !ends || !axes) return std::nullopt;
  const std::optional<Ints> steps =
      slice.input(4) ? constant_ints(slice.input(4)) : Ints(axes->size(), 1);
  if (!steps) return std::nullopt;
  for (int64_t& axis : *axes) axis = wrap_axis(axis, slice.output().rank());
  return SliceOperands{*starts, *ends, *axes, *steps};
}

// Slices of different axes are one Slice.
Value merge_slices(const Node& inner, const Node& outer) {
  std::optional<SliceOperands> both = constant_slice(inner);
  const std::optional<SliceOperands> second = constant_slice(outer);
  if (!both || !second) return {};
  for (size_t i = 0; i < second->axes.size(); ++i) {
    const int64_t axis = second->axes[i];
    if (std::ranges::count(both->axes, axis) != 0) return {};
    const auto place = std::ranges::count_if(both->axes, [&](int64_t it) { return it < axis; });
    both->starts.insert(both->starts.begin() + place, second->starts[i]);
    both->ends.insert(both->ends.begin() + place, second->ends[i]);
    both->axes.insert(both->axes.begin() + place, axis);
    both->steps.insert(both->steps.begin() + place, second->steps[i]);
  }
  Builder& b = outer.output().builder();
  const bool has_steps = both->steps != Ints(both->steps.size(), 1);
  return emit(Op::Slice,
              {inner.input(0), b.ints(both->starts), b.ints(both->ends), b.ints(both->axes),
               has_steps ? b.ints(both->steps) : Value()},
              {}, outer.output().type());
}

int64_t axis_of(const Node& node) {
  return wrap_axis(node.attributes.int_or("axis", 0), node.input(0).rank());
}

// The operand of a Concat that holds all of the part.
Value part_of_concat(const Part& part) {
  const Node* joined = part.whole.produced_by(Op::Concat);
  if (!joined || axis_of(*joined) != part.axis || std::ssize(joined->inputs) > 4 * kLookBack) {
    return {};
  }
  int64_t start = part.start;
  for (const Value piece : joined->inputs) {
    if (!piece.dim(part.axis).is_static() || start < 0) return {};
    const int64_t length = piece.dim(part.axis).value();
    if (start + part.length <= length) return narrow(piece, part.axis, start, part.length);
    start -= length;
  }
  return {};
}

Value part_of_split(const Part& part, const Ints& lengths) {
  int64_t start = 0;
  for (size_t i = 0; i < lengths.size(); start += lengths[i++]) {
    if (start != part.start || lengths[i] != part.length) continue;
    return split(part.whole, part.axis, to_dims(lengths))[i];
  }
  return {};
}

// One column of GatherND's indices, if it counts 0, 1, 2, ... along one axis.
struct Counter {
  Value numbers;
  int64_t axis = 0;
};

std::optional<Counter> as_counter(Value column) {
  if (column.dim(-1) != 1) return std::nullopt;
  const int64_t rank = column.rank() - 1;
  Dims shape(column.shape().begin(), column.shape().end() - 1);
  const Value plain = before_reshapes(column);
  if (const Node* expanded = plain.produced_by(Op::Expand); expanded && plain.shape() == shape) {
    column = expanded->input(0);
    shape = column.shape();
  }
  const Value numbers = before_reshapes(column);
  if (numbers.rank() != 1 || !counts_from_zero(numbers)) return std::nullopt;
  const auto along = std::ranges::find(shape, numbers.dim(0));
  if (along == shape.end()) return std::nullopt;
  return Counter{numbers, rank - (shape.end() - along)};
}

// Whether constant indices list every position of the leading axes of `x`, in order.
bool lists_every_position(const Tensor& indices, Value x) {
  const int64_t depth = indices.shape().back();
  const Dims leading(x.shape().begin(), x.shape().begin() + depth);
  if (indices.numel() > 1 << 16 || product(leading) * depth != indices.numel()) return false;
  if (!is_static(leading)) return false;
  const Ints numbers = indices.ints();
  auto number = numbers.rbegin();
  for (int64_t position = indices.numel() / depth; position-- > 0;) {
    int64_t rest = position;
    for (auto size = leading.rbegin(); size != leading.rend(); rest /= size++->value()) {
      if (*number++ != rest % size->value()) return false;
    }
  }
  return true;
}

}  // namespace

Value simplify_slice(const Node& node, const Survey& survey) {
  if (const std::optional<Part> part = as_part(node.output())) {
    if (const Value piece = part_of_concat(*part)) return piece;
    if (const Ints* lengths = survey.sibling_lengths(node)) {
      if (const Value piece = part_of_split(*part, *lengths)) return piece;
    }
    const std::optional<Part> outer = as_part(part->whole);
    if (outer && outer->axis == part->axis && part->whole.produced_by(Op::Slice)) {
      return narrow(outer->whole, part->axis, outer->start + part->start, part->length);
    }
  }
  // Strided slices never become one Split, so they gain nothing by sharing their operand.
  const bool is_strided = node.input(4) && constant_ints(node.input(4)) != Ints{1};
  const Node* inner =
      is_strided ? node.input(0).produced_by(Op::Slice) : sole_use_of(node.input(0), Op::Slice);
  return inner ? merge_slices(*inner, node) : Value();
}

Value simplify_concat(const Node& node) {
  const int64_t axis = axis_of(node);
  if (const Node* split = node.input(0).produced_by(Op::Split)) {
    if (split->outputs == node.inputs && axis_of(*split) == axis) return split->input(0);
  }
  // A tensor that grows by one piece at a time would otherwise cost quadratic time here.
  constexpr size_t kMostPieces = 32;
  Values pieces;
  for (const Value input : node.inputs) {
    const Node* inner = sole_use_of(input, Op::Concat);
    if (inner && axis_of(*inner) == axis && inner->inputs.size() < kMostPieces) {
      pieces.insert(pieces.end(), inner->inputs.begin(), inner->inputs.end());
    } else {
      pieces.push_back(input);
    }
  }
  if (pieces.size() == node.inputs.size()) return {};
  return emit(Op::Concat, pieces, {{"axis", axis}}, node.output().type());
}

// Taking every position in order moves nothing.
Value simplify_gather(const Node& node) {
  const Value x = node.input(0);
  const Value indices = node.input(1);
  if (indices.numel() != x.dim(axis_of(node)) || !counts_from_zero(indices)) return {};
  return reshape_simply(x, node.output().shape());
}

// x[arange(m)[:, None], arange(n)], as transformers builds its masks, is one Gather for each axis.
Value simplify_gather_nd(const Node& node) {
  Value x = node.input(0);
  const Value indices = node.input(1);
  if (node.attributes.int_or("batch_dims", 0) != 0 || indices.dim(-1) == 0) return {};
  if (indices.constant() && lists_every_position(*indices.constant(), x)) {
    return reshape_simply(x, node.output().shape());
  }
  const Node* columns = indices.produced_by(Op::Concat);
  if (!columns || axis_of(*columns) != indices.rank() - 1) return {};
  Dim count = 1;
  int64_t last_axis = -1;
  for (size_t i = 0; i < columns->inputs.size(); ++i) {
    const std::optional<Counter> counter = as_counter(columns->input(i));
    if (!counter || counter->axis <= last_axis) return {};
    last_axis = counter->axis;
    count = count * counter->numbers.dim(0);
    x = gather(x, counter->numbers, static_cast<int64_t>(i));
  }
  if (count * indices.dim(-1) != indices.numel()) return {};
  return reshape_simply(x, node.output().shape());
}

}  // namespace opcast
