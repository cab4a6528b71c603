// Views of a part of a tensor, and the ops that put such a part back.
#include <algorithm>

#include "aten/rule.h"

namespace opcast {
namespace {

// A position that counts from the end if it is negative.
Dim from_start(const Dim& index, const Dim& size) {
  return index + indicator_less(index, 0) * size;
}

Dim clamped_bound(const Dim& index, const Dim& size) {
  if (known_le(0, index)) return min(index, size);
  return min(max(from_start(index, size), 0), size);
}

Arg lower_slice(const Call& c) {
  const Value x = c.self();
  const int64_t axis = c.axis("dim", x);
  const Dim start = c["start"].value_or(0).dim();
  const Dim end = c["end"].value_or(Interval::kMax).dim();
  const Dim step = c["step"].dim();
  require(!known_le(step, 0), "its step is not positive");
  if (step.is_static()) return slice(x, axis, start, end, step.value());
  const Value range = slice(x, axis, start, end);
  return gather(range, iota(c.builder(), ceil_div(range.dim(axis), step)) * step, axis);
}

// x with the positions start, start + step, ... of an axis taken from `part`.
Value with_part(Value x, int64_t axis, const Dim& start, const Dim& step, Value part) {
  require(part.rank() == x.rank(), "src has another rank than the slice");
  for (int64_t other = 0; other < x.rank(); ++other)
    require(other == axis || !known_different(part.dim(other), x.dim(other)),
            "src has another shape than the slice");
  const Dim length = part.dim(axis);
  if (length == 0) return x;
  require(!known_le(x.dim(axis), start + (length - 1) * step), "src is longer than the slice");
  Builder& b = x.builder();
  if (step != 1) {
    const Value positions = iota_along(b, length, axis, x.rank()) * step + start;
    return scatter_elements(x, expand(positions, part.shape()), part, axis);
  }
  Values pieces = {part};
  const Dim end = start + length;
  if (start != 0) pieces.insert(pieces.begin(), narrow(x, axis, 0, start));
  if (!known_le(x.dim(axis), end)) pieces.push_back(narrow(x, axis, end, x.dim(axis) - end));
  return pieces.size() == 1
             ? part
             : b.emit_typed(Op::Concat, pieces, {{"axis", axis}}, {x.type()}).front();
}

Arg lower_slice_scatter(const Call& c) {
  const Value x = c.self();
  const int64_t axis = c.axis("dim", x);
  const Dim start = clamped_bound(c["start"].value_or(0).dim(), x.dim(axis));
  return with_part(x, axis, start, c["step"].dim(), cast(c.tensor("src"), x.dtype()));
}

Arg lower_select_scatter(const Call& c) {
  const Value x = c.self();
  const int64_t axis = c.axis("dim", x);
  const Value part = unsqueeze(cast(c.tensor("src"), x.dtype()), {axis});
  return with_part(x, axis, from_start(c["index"].dim(), x.dim(axis)), 1, part);
}

Arg lower_narrow(const Call& c) {
  const Value x = c.self();
  const int64_t axis = c.axis("dim", x);
  return narrow(x, axis, from_start(c["start"].dim(), x.dim(axis)), c["length"].dim());
}

// The number of results is fixed in the file, so it must not depend on a dynamic size.
int64_t piece_count(const Call& c, const Dim& count, std::optional<int64_t> assumed) {
  constexpr int64_t kMostPieces = 1 << 16;
  if (!count.is_static() && assumed) {
    c.builder().note(NoteKind::Capture,
                     cat("the number of pieces, ", count, ", is taken to be ", *assumed));
  }
  const int64_t pieces = count.is_static() || !assumed ? count.value() : *assumed;
  require(pieces >= 0 && pieces <= kMostPieces, "it makes too many pieces");
  return pieces;
}

Values pieces_of(Value x, int64_t axis, const Dim& length, int64_t count) {
  Dims lengths(std::max<int64_t>(count, 1) - 1, length);
  lengths.push_back(x.dim(axis) - length * std::ssize(lengths));
  return lengths.size() == 1 ? Values{x} : split(x, axis, lengths);
}

Arg lower_split(const Call& c) {
  const Value x = c.self();
  const int64_t axis = c.axis("dim", x);
  if (c.at(1).is_list()) return split(x, axis, c.at(1).dims());
  const Dim length = c.at(1).dim();
  if (length == 0 || known_le(x.dim(axis), length)) return Values{x};
  const Dim count = ceil_div(x.dim(axis), length);
  return pieces_of(x, axis, length, piece_count(c, count, count.example()));
}

Arg lower_chunk(const Call& c) {
  const Value x = c.self();
  const int64_t axis = c.axis("dim", x);
  const int64_t chunks = piece_count(c, c["chunks"].dim(), std::nullopt);
  const Dim length = ceil_div(x.dim(axis), chunks);
  // Where the last chunk would be empty PyTorch returns fewer, and the model's own code would fail.
  const std::optional<int64_t> example = length.example();
  const int64_t count =
      example.value_or(0) == 0 ? chunks : ceil_div(x.dim(axis), length).example().value_or(chunks);
  return pieces_of(x, axis, length,
                   count == chunks ? count : piece_count(c, ceil_div(x.dim(axis), length), count));
}

Values split_at(const Call& c, int64_t axis) {
  const Value x = c.self();
  const Arg& cuts = c.at(1);
  if (!cuts.is_list() && !(cuts.is_tensor() && cuts.tensor().rank() > 0)) {
    const int64_t sections = piece_count(c, cuts.dim(), std::nullopt);
    Dims lengths;
    for (int64_t i = 0; i < sections; ++i)
      lengths.push_back(floor_div(x.dim(axis) + (sections - 1 - i), sections));
    return split(x, axis, lengths);
  }
  Dims bounds = cuts.is_list() ? cuts.dims() : c.aten("unbind", {cuts}).dims();
  bounds.insert(bounds.begin(), 0);
  bounds.emplace_back(Interval::kMax);
  Values pieces;
  for (size_t i = 1; i < bounds.size(); ++i)
    pieces.push_back(slice(x, axis, bounds[i - 1], bounds[i]));
  return pieces;
}

Arg lower_unbind(const Call& c) {
  const Value x = c.self();
  const int64_t axis = c.axis("dim", x);
  const int64_t count = piece_count(c, x.dim(axis), x.dim(axis).example());
  Values slices;
  for (int64_t i = 0; i < count; ++i) slices.push_back(select(x, axis, i));
  return slices;
}

Arg lower_unfold(const Call& c) {
  Builder& b = c.builder();
  const Value x = c.self().rank() == 0 ? flatten(c.self()) : c.self();
  const int64_t axis = c.axis("dimension", x);
  const Dim size = c["size"].dim();
  const Dim step = c["step"].dim();
  if (c.self().rank() == 0) return narrow(x, 0, 0, size);
  const Value starts = iota_along(b, floor_div(x.dim(axis) - size, step) + 1, 0, 2) * step;
  return move_axis(gather(x, starts + iota(b, size), axis), axis + 1, -1);
}

// The position in the flattened tensor of each element that as_strided shows.
Value strided_positions(const Call& c) {
  Builder& b = c.builder();
  const Dims sizes = c["size"].dims();
  const Dims strides = c["stride"].dims();
  require(sizes.size() == strides.size(), "size and stride differ in length");
  Dim last = c["storage_offset"].value_or(0).dim();
  Value positions = b.size(last);
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    positions = positions + iota_along(b, sizes[axis], axis, std::ssize(sizes)) * strides[axis];
    last = last + (sizes[axis] - 1) * strides[axis];
  }
  require(product(sizes) == 0 || !known_le(c.self().numel(), last),
          "it reads storage that is outside the tensor",
          "call as_strided on the tensor that owns the storage");
  return positions;
}

}  // namespace

void add_slicing_rules(LoweringRules& rules) {
  rules.add({"slice", "slice_copy"}, lower_slice);
  rules.add({"select", "select_copy"}, [](const Call& c) -> Arg {
    return select(c.self(), c.axis("dim", c.self()), c["index"].dim());
  });
  rules.add({"narrow", "narrow_copy"}, lower_narrow);
  rules.add("slice_scatter", lower_slice_scatter);
  rules.add("select_scatter", lower_select_scatter);

  rules.add({"split", "split_copy", "unsafe_split", "split_with_sizes", "split_with_sizes_copy",
             "unsafe_split_with_sizes"},
            lower_split);
  rules.add({"chunk", "unsafe_chunk"}, lower_chunk);
  rules.add("tensor_split",
            [](const Call& c) -> Arg { return split_at(c, c.axis("dim", c.self())); });
  rules.add("vsplit", [](const Call& c) -> Arg { return split_at(c, 0); });
  rules.add("hsplit",
            [](const Call& c) -> Arg { return split_at(c, c.self().rank() == 1 ? 0 : 1); });
  rules.add("dsplit", [](const Call& c) -> Arg { return split_at(c, 2); });
  rules.add({"unbind", "unbind_copy"}, lower_unbind);

  rules.add({"unfold", "unfold_copy"}, lower_unfold);
  rules.add({"as_strided", "as_strided_copy"}, [](const Call& c) -> Arg {
    return gather(flatten(c.self()), strided_positions(c), 0);
  });
  rules.add("as_strided_scatter", [](const Call& c) -> Arg {
    const Value x = c.self();
    const Value updates = flatten(cast(c.tensor("src"), x.dtype()));
    return reshape(scatter_elements(flatten(x), flatten(strided_positions(c)), updates, 0),
                   x.shape());
  });
}

}  // namespace opcast
