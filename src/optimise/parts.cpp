// Rewrites for taking tensors apart and putting them together.
#include <algorithm>
#include <optional>

#include "build/ops.h"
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

// Whether the value is 0, 1, 2, ... in row-major order.
bool counts_from_zero(Value indices) {
  for (int step = 0; step < kLookBack; ++step) {
    if (!indices->producer || !is_reshape(indices->producer->op)) break;
    indices = indices->producer->input(0);
  }
  if (const Node* range = indices.produced_by(Op::Range)) {
    return constant_number(range->input(0)) == 0 && constant_number(range->input(2)) == 1;
  }
  const std::optional<Ints> values = constant_ints(indices);
  return values && *values == axis_range(0, std::ssize(*values));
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
  const Node* inner = sole_use_of(node.input(0), Op::Slice);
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

}  // namespace opcast
