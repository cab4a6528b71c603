// The part of ops.h that moves data without computing.
#include <algorithm>

#include "builder/infer.h"
#include "builder/ops.h"
#include "support/error.h"

namespace opcast {
namespace {

Ints sorted_axes(const Ints& axes, int64_t rank) {
  Ints sorted;
  for (const int64_t axis : axes) sorted.push_back(wrap_axis(axis, rank));
  std::ranges::sort(sorted);
  return sorted;
}

Type resized(Value x, int64_t axis, const Dim& size) {
  Type type = x.type();
  type.shape[static_cast<size_t>(axis)] = size;
  return type;
}

// Like `wrap_axis`, but a 0-d tensor has no axis at all.
int64_t real_axis(Value x, int64_t axis) {
  x.dim(axis);
  return wrap_axis(axis, x.rank());
}

Value slice_node(Value x, int64_t axis, const Dim& start, const Dim& end, int64_t step,
                 const Dim& length) {
  if (length == x.dim(axis) && step == 1) return x;
  Builder& b = x.builder();
  const Dim last = end == x.dim(axis) && !end.is_static() ? Dim(Interval::kMax) : end;
  return emit(
      Op::Slice,
      {x, b.sizes({start}), b.sizes({last}), b.ints({axis}), step == 1 ? Value() : b.ints({step})},
      {}, resized(x, axis, length));
}

// `shape` with its -1 worked out.
Dims resolve_shape(Value x, Dims shape) {
  const auto mismatch = [&] { decline(cat(x.type(), " cannot be reshaped to ", shape)); };
  const Dim numel = x.numel();
  Dims result = shape;
  if (const auto inferred = std::ranges::find(result, Dim(-1)); inferred != result.end()) {
    *inferred = 1;
    const Dim others = product(result);
    if (known_le(others, 0)) mismatch();
    *inferred = floor_div(numel, others);
  }
  const Dim total = product(result);
  if (std::ranges::any_of(result, [](const Dim& size) { return known_lt(size, 0); })) mismatch();
  if (numel.is_static() && total.is_static() && numel != total) mismatch();
  return result;
}

}  // namespace

// Most dynamic reshapes need no arithmetic at run time: 0 copies a size, and -1 takes what is left.
Value reshape(Value x, const Dims& shape) {
  const Dims sizes = resolve_shape(x, shape);
  if (sizes == x.shape()) return x;
  const auto is_copied = [&](size_t axis) {
    return axis < x.shape().size() && sizes[axis] == x.shape()[axis];
  };
  const auto may_be_empty = [](const Dim& size) { return !known_le(1, size); };

  Dims request = sizes;
  std::vector<size_t> computed;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis].is_static() && sizes[axis] != 0) continue;
    if (is_copied(axis)) {
      request[axis] = 0;
    } else {
      computed.push_back(axis);
    }
  }
  // -1 is ambiguous beside an empty axis. Where the caller wrote it, PyTorch has the same limit.
  const auto written = static_cast<size_t>(std::ranges::find(shape, Dim(-1)) - shape.begin());
  const auto empty_count = std::ranges::count_if(sizes, may_be_empty);
  const auto can_be_inferred = [&](size_t axis) {
    return axis == written || empty_count == (may_be_empty(sizes[axis]) ? 1 : 0);
  };
  const auto inferred = std::ranges::count(computed, written) > 0
                            ? std::ranges::find(computed, written)
                            : std::ranges::find_if(computed, can_be_inferred);
  const bool needs_zero =
      std::ranges::any_of(computed, [&](size_t axis) { return may_be_empty(sizes[axis]); });

  Attributes attributes;
  if (inferred != computed.end()) {
    request[*inferred] = -1;
  } else if (needs_zero && written == shape.size()) {
    request = sizes;
    attributes.set("allowzero", 1);
  }
  return emit(Op::Reshape, {x, x.builder().sizes(request)}, std::move(attributes),
              {x.dtype(), sizes});
}

Value flatten(Value x) { return reshape(x, {x.numel()}); }

Value squeeze(Value x, const Ints& axes) {
  const Ints sorted = sorted_axes(axes, x.rank());
  if (sorted.empty() || x.rank() == 0) return x;
  return emit(Op::Squeeze, {x, x.builder().ints(sorted)});
}

Value unsqueeze(Value x, const Ints& axes) {
  if (axes.empty()) return x;
  return emit(Op::Unsqueeze, {x, x.builder().ints(sorted_axes(axes, x.rank() + std::ssize(axes)))});
}

Value transpose(Value x, const Ints& order) {
  Ints perm;
  for (const int64_t axis : order) perm.push_back(wrap_axis(axis, x.rank()));
  return unary(Op::Transpose, x, {{"perm", std::move(perm)}});
}

Value swap_axes(Value x, int64_t a, int64_t b) {
  const auto first = static_cast<size_t>(wrap_axis(a, x.rank()));
  const auto second = static_cast<size_t>(wrap_axis(b, x.rank()));
  if (first == second) return x;
  Ints order = axis_range(0, x.rank());
  std::swap(order[first], order[second]);
  return transpose(x, order);
}

Value move_axis(Value x, int64_t from, int64_t to) {
  from = wrap_axis(from, x.rank());
  to = wrap_axis(to, x.rank());
  if (from == to) return x;
  Ints order = axis_range(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transpose(x, order);
}

Value expand(Value x, const Dims& shape) {
  if (broadcast_shapes(x.shape(), shape) == x.shape()) return x;
  // A size that x has already need not be computed.
  Dims request = shape;
  for (int64_t back = 1; back <= std::min(x.rank(), std::ssize(shape)); ++back) {
    Dim& size = request[request.size() - static_cast<size_t>(back)];
    if (!size.is_static() && size == x.dim(-back)) size = 1;
  }
  return emit(Op::Expand, {x, x.builder().sizes(request)});
}

Value tile(Value x, const Dims& repeats) { return emit(Op::Tile, {x, x.builder().sizes(repeats)}); }

Value concat(const Values& parts, int64_t axis) {
  require(!parts.empty(), "there is nothing to concatenate");
  axis = real_axis(parts[0], axis);
  const Attributes attributes = {{"axis", axis}};
  Builder& b = parts[0].builder();
  Types types = infer_types(b.graph(), Op::Concat, parts, attributes);
  Values filled = parts;
  std::erase_if(filled, [&](Value part) { return part.dim(axis) == 0; });
  if (filled.size() <= 1) return filled.empty() ? parts[0] : filled[0];
  return b.emit_typed(Op::Concat, std::move(filled), attributes, std::move(types)).front();
}

Value stack(const Values& parts, int64_t axis) {
  Values layers;
  for (const Value part : parts) layers.push_back(unsqueeze(part, {axis}));
  return concat(layers, axis);
}

Values split(Value x, int64_t axis, const Dims& lengths) {
  if (lengths.empty()) return {};
  Builder& b = x.builder();
  return b.emit_all(Op::Split, {x, b.sizes(lengths)}, {{"axis", real_axis(x, axis)}});
}

Value slice(Value x, int64_t axis, const Dim& start, const Dim& end, int64_t step) {
  require(step > 0, "a slice's step must be positive");
  axis = real_axis(x, axis);
  return slice_node(x, axis, start, end, step, slice_extent(x.dim(axis), start, end, step).length);
}

Value narrow(Value x, int64_t axis, const Dim& start, const Dim& length) {
  axis = real_axis(x, axis);
  const Dim& size = x.dim(axis);
  Dim end = start + length;
  if (known_lt(start, 0) || known_lt(length, 0) || known_lt(size, end)) {
    decline(cat(length, " elements from ", start, " do not fit in an axis of size ", size));
  }
  // A fixed distance from the end is a constant in a Slice.
  const auto from_end = [&](const Dim& bound) {
    const Dim distance = bound - size;
    return !bound.is_static() && distance.is_static() && distance.value() < 0 ? distance : bound;
  };
  return slice_node(x, axis, from_end(start), from_end(end), 1, length);
}

Value select(Value x, int64_t axis, const Dim& index) {
  const Dim& size = x.dim(axis);
  if (known_le(size, index) || known_lt(index, -size)) {
    decline(cat("the index ", index, " is outside an axis of size ", size));
  }
  const bool wraps = size.is_static() && known_lt(index, 0);
  return gather(x, x.builder().size(wraps ? index + size : index), axis);
}

Value flip(Value x, const Ints& axes) {
  Ints sorted = sorted_axes(axes, x.rank());
  std::erase_if(sorted, [&](int64_t axis) { return x.rank() == 0 || known_le(x.dim(axis), 1); });
  if (sorted.empty()) return x;
  Builder& b = x.builder();
  const Value backwards = b.ints(Ints(sorted.size(), -1));
  const Value before_first = b.ints(Ints(sorted.size(), -Interval::kMax));
  return emit(Op::Slice, {x, backwards, before_first, b.ints(sorted), backwards}, {}, x.type());
}

Value pad(Value x, const Dims& before, const Dims& after, const Operand& fill,
          const std::string& mode) {
  Dims amounts = before;
  amounts.insert(amounts.end(), after.begin(), after.end());
  Builder& b = x.builder();
  if (mode != "constant") return emit(Op::Pad, {x, b.sizes(amounts)}, {{"mode", mode}});
  return emit(Op::Pad, {x, b.sizes(amounts), reshape(fill.as(b, x.dtype()), {})});
}

}  // namespace opcast
