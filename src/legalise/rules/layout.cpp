// Moving and making data with the ops of older opsets and smaller targets.
#include <algorithm>

#include "builder/infer.h"
#include "legalise/positions.h"
#include "legalise/rewrites.h"
#include "support/error.h"

namespace opcast {
namespace {

// A size that only this node's result would define cannot be used to build that result.
bool follows_from_operands(const Rejected& at) {
  return std::ranges::all_of(at.node.inputs.begin() + 1, at.node.inputs.end(), [](Value operand) {
    return !operand || known_elements(operand).has_value();
  });
}

Values expand_by_tiling(const Rejected& at) {
  const Dims shape = broadcast_shapes(at.input(0).shape(), elements_as_dims(at.input(1)));
  const Value x = unsqueeze(at.input(0), axis_range(0, std::ssize(shape) - at.input(0).rank()));
  Dims repeats;
  for (const Dim& to : shape) {
    const Dim& from = x.shape()[repeats.size()];
    repeats.push_back(from == to ? Dim(1) : floor_div(to, max(from, 1)));
  }
  return {emit(Op::Tile, {x, at.b.sizes(repeats)}, {}, {x.dtype(), shape})};
}

// x * 1 is x for every float, NaN and -0 included.
Values expand_by_broadcasting(const Rejected& at) {
  const Value x = at.input(0);
  const Dims shape = elements_as_dims(at.input(1));
  const Value ones = at.b.emit(Op::ConstantOfShape, {at.b.sizes(shape)},
                               {{"value", Tensor::from_ints(x.dtype(), {1}, {1})}});
  return {binary(x.dtype() == DType::Bool ? Op::And : Op::Mul, x, ones)};
}

Values tile_by_expanding(const Rejected& at) {
  Value x = at.input(0);
  const Dims repeats = elements_as_dims(at.input(1));
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim& count = repeats[static_cast<size_t>(axis)];
    if (count == 1) continue;
    Dims copies = x.shape();
    copies.insert(copies.begin() + axis, count);
    Dims merged = x.shape();
    merged[static_cast<size_t>(axis)] = count * x.dim(axis);
    x = reshape(expand(unsqueeze(x, {axis}), copies), merged);
  }
  return {x};
}

Values tile_by_concatenating(const Rejected& at) {
  constexpr int64_t kMostCopies = 256;
  Value x = at.input(0);
  int64_t axis = 0;
  for (const Dim& count : elements_as_dims(at.input(1))) {
    if (!count.is_static() || count.value() < 1 || count.value() > kMostCopies) return {};
    x = concat(Values(static_cast<size_t>(count.value()), x), axis++);
  }
  return {x};
}

Tensor fill_of(const Rejected& at) {
  const Attribute* value = at.attributes().find("value");
  return value ? value->as_tensor().reshaped({}) : Tensor::from_floats(DType::F32, {}, {0});
}

Values fill_by_expanding(const Rejected& at) {
  return {emit(Op::Expand, {at.b.constant(fill_of(at)), at.input(0)}, {}, at.type())};
}

Values fill_as_constant(const Rejected& at) {
  if (!is_static(at.type().shape)) return {};
  const Ints shape = static_values(at.type().shape);
  return {at.b.constant(fill_of(at).reshaped(Ints(shape.size(), 1)).expanded(shape))};
}

Values as_reshape(const Rejected& at) { return {reshape(at.input(0), at.type().shape)}; }

Dim range_length(const Rejected& at) {
  const Dim& typed = at.type().shape[0];
  const bool is_known = at.input(0).contents() && follows_from_operands(at);
  if (typed.is_static() || (is_known && at.input(2).constant())) return typed;
  const Value span = at.input(1) - at.input(0);
  const Value count = is_float(span.dtype()) ? unary(Op::Ceil, span / at.input(2))
                                             : -floor_divide(-span, at.input(2));
  return at.b.as_dim(maximum(cast(count, DType::I64), 0), {0, Interval::kMax});
}

Values range_from(const Rejected& at, Value counting) {
  return {cast(counting, at.type().dtype) * at.input(2) + at.input(0)};
}

Values range_of_fixed_length(const Rejected& at) {
  constexpr int64_t kLongest = 1 << 24;
  const Dim& length = at.type().shape[0];
  if (!length.is_static() || length.value() > kLongest) return {};
  return range_from(at, at.b.ints(axis_range(0, length.value())));
}

Values range_by_counting(const Rejected& at) {
  if (at.type().dtype == DType::I64) return {};
  return range_from(at, iota(at.b, range_length(at)));
}

Values range_by_cumulative_sum(const Rejected& at) {
  if (!at.has(Op::CumSum, DType::I64)) return {};
  return range_from(at, cumsum(full(at.b, {range_length(at)}, 1, DType::I64), 0, true));
}

Values range_by_non_zero(const Rejected& at) {
  const Dim length = range_length(at);
  const Value ones = full(at.b, {length}, 1, DType::F32);
  return range_from(at, squeeze(emit(Op::NonZero, {ones}, {}, {DType::I64, {1, length}}), {0}));
}

// Below opset 11 a Loop has to carry something, so the count is carried and not the iteration.
Values range_by_looping(const Rejected& at) {
  const auto count = [](Value, const Values& carried) {
    return LoopStep{{carried[0] + 1}, carried};
  };
  return range_from(at, loop(at.b, at.b.size(range_length(at)), {}, {at.b.integer(0)}, count)[1]);
}

Values slice_by_gathering(const Rejected& at) {
  Value x = at.input(0);
  if (!at.input(1)) return {};
  const Dims starts = elements_as_dims(at.input(1));
  const Dims ends = elements_as_dims(at.input(2));
  const Ints axes = at.input(3) ? static_values(elements_as_dims(at.input(3)))
                                : axis_range(0, std::ssize(starts));
  const Ints steps =
      at.input(4) ? static_values(elements_as_dims(at.input(4))) : Ints(axes.size(), 1);
  for (size_t i = 0; i < axes.size(); ++i) {
    const SliceExtent extent = slice_extent(x.dim(axes[i]), starts[i], ends[i], steps[i]);
    const Dim& length = follows_from_operands(at) ? at.node.output().dim(axes[i]) : extent.length;
    x = take(x, iota(at.b, length) * steps[i] + extent.first, axes[i]);
  }
  return {x};
}

Values split_by_slicing(const Rejected& at) {
  const int64_t axis = at.attributes().int_or("axis", 0);
  Dims lengths;
  for (const Value output : at.node.outputs) lengths.push_back(output.dim(axis));
  if (at.input(1)) lengths = elements_as_dims(at.input(1));
  Values parts;
  Dim start = 0;
  for (const Dim& length : lengths) {
    parts.push_back(narrow(at.input(0), axis, start, length));
    start = start + length;
  }
  return parts;
}

Value pad_with_fill(Value x, int64_t axis, const Dim& before, const Dim& after, Value fill) {
  const auto block = [&](const Dim& thickness) {
    Dims shape = x.shape();
    shape[static_cast<size_t>(axis)] = thickness;
    return full(x.builder(), shape, fill, x.dtype());
  };
  Values parts = {x};
  if (before != 0) parts.insert(parts.begin(), block(before));
  if (after != 0) parts.push_back(block(after));
  return concat(parts, axis);
}

Value pad_with_copies(Value x, int64_t axis, const Dim& before, const Dim& after,
                      const std::string& mode) {
  const Dim size = x.dim(axis);
  const Value place = iota(x.builder(), before + size + after) - before;
  if (mode == "wrap") return take(x, remainder(place, size), axis);
  if (mode == "reflect")
    return take(x, binary(Op::Sub, size - 1, abs(abs(place) - (size - 1))), axis);
  // Twice the clamped place, with no Min or Max, which old opsets lack for integers.
  return take(x, (abs(place) - abs(place - (size - 1)) + (size - 1)) / 2, axis);
}

Values pad_axis_by_axis(const Rejected& at) {
  Value x = at.input(0);
  if (!at.input(1) || at.input(3)) return {};
  const Dims amounts = elements_as_dims(at.input(1));
  const std::string mode = at.attributes().string_or("mode", "constant");
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim& first = amounts[static_cast<size_t>(axis)];
    const Dim& last = amounts[static_cast<size_t>(axis + x.rank())];
    const Dim before = max(first, 0);
    const Dim after = max(last, 0);
    if (first == 0 && last == 0) continue;
    // A negative amount crops: after a fill is added, but before copies are.
    const auto cropped = [&](Value y) {
      if (before == first && after == last) return y;
      return narrow(y, axis, before - first, y.dim(axis) - (before - first) - (after - last));
    };
    if (mode == "constant") {
      const Value fill = at.input(2) ? at.input(2) : at.b.integer(0, x.dtype());
      x = cropped(pad_with_fill(x, axis, before, after, fill));
    } else {
      x = pad_with_copies(cropped(x), axis, before, after, mode);
    }
  }
  return {x};
}

Values depth_to_space_by_transposing(const Rejected& at) {
  const Value x = at.input(0);
  const Dim block = at.attributes().at("blocksize").as_int();
  const Dims& out = at.type().shape;
  const bool channels_first = at.attributes().string_or("mode", "DCR") == "CRD";
  if (channels_first) {
    // Batch and channels share an axis, which keeps the rank low enough for small targets.
    const Value blocks = reshape(x, {out[0] * out[1], block, block, x.dim(2), x.dim(3)});
    return {reshape(transpose(blocks, {0, 3, 1, 4, 2}), out)};
  }
  const Value blocks = reshape(x, {out[0], block, block, out[1], x.dim(2), x.dim(3)});
  return {reshape(transpose(blocks, {0, 3, 4, 1, 5, 2}), out)};
}

}  // namespace

void add_layout_rewrites(LegalRewrites& rewrites) {
  rewrites.add(Op::Expand, Tier::Decompose, expand_by_tiling);
  rewrites.add(Op::Expand, Tier::Detour, expand_by_broadcasting);
  rewrites.add(Op::Tile, Tier::Decompose, tile_by_expanding);
  rewrites.add(Op::Tile, Tier::Detour, tile_by_concatenating);
  rewrites.add(Op::ConstantOfShape, Tier::Decompose, fill_by_expanding);
  rewrites.add(Op::ConstantOfShape, Tier::Detour, fill_as_constant);
  rewrites.add({Op::Flatten, Op::Squeeze, Op::Unsqueeze}, Tier::Decompose, as_reshape);
  rewrites.add(Op::Range, Tier::Decompose, range_of_fixed_length);
  rewrites.add(Op::Range, Tier::Decompose, range_by_counting);
  rewrites.add(Op::Range, Tier::Decompose, range_by_cumulative_sum);
  rewrites.add(Op::Range, Tier::Decompose, range_by_non_zero);
  rewrites.add(Op::Range, Tier::Detour, range_by_looping);
  rewrites.add(Op::Slice, Tier::Decompose, slice_by_gathering);
  rewrites.add(Op::Split, Tier::Decompose, split_by_slicing);
  rewrites.add(Op::Pad, Tier::Decompose, pad_axis_by_axis);
  rewrites.add(Op::DepthToSpace, Tier::Decompose, depth_to_space_by_transposing);
}

}  // namespace opcast
