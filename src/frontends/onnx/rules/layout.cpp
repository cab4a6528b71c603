// Shapes, and the ops that move data without computing.
#include <algorithm>

#include "builder/infer.h"
#include "frontends/onnx/importer.h"

namespace opcast::onnx {
namespace {

Value required_list(const Call& c, size_t index, std::string_view name = {}) {
  const Value list = c.list(index, name);
  if (!list) throw IllTyped("a required operand is missing");
  return list;
}

Values shape_of(const Call& c) {
  for (const Dim& size : c[0].shape()) c.importer.known_sizes().add_axis(size);
  return as_written(c);
}

// Known sizes are stated anew, which most often takes no arithmetic at run time.
Values reshaped(const Call& c) {
  const Value asked = required_list(c, 1);
  if (asked.contents() == nullptr) return emit_sized(Op::Reshape, {c[0], asked}, c.attributes);
  Dims shape = *asked.contents();
  for (size_t axis = 0; axis < shape.size() && !c.flag("allowzero"); ++axis) {
    if (shape[axis] == 0) shape[axis] = c[0].dim(static_cast<int64_t>(axis));
  }
  if (asked.constant() && !c.flag("allowzero")) return emit_sized(Op::Reshape, {c[0], asked});
  return {reshape(c[0], shape)};
}

Values expanded(const Call& c) {
  const Value shape = required_list(c, 1);
  if (shape.contents() == nullptr) return emit_sized(Op::Expand, {c[0], shape});
  return {expand(c[0], *shape.contents())};
}

Values filled(const Call& c) {
  const Attribute* given = c.attributes.find("value");
  const Tensor fill =
      given != nullptr ? given->as_tensor() : Tensor::from_floats(DType::F32, {}, {0});
  if (fill.numel() != 1) throw IllTyped("its value is not one number");
  return emit_sized(Op::ConstantOfShape, {required_list(c, 0)}, {{"value", fill.reshaped({1})}});
}

// For axes that are known only at run time: 1 for each of `rank` axes that is not among them.
Value axes_left_out(Value axes, int64_t rank) {
  Builder& b = axes.builder();
  return placed_on_axes(b.ints(Ints(rank, 1)), axes, full_like(axes, 0));
}

Values squeezed(const Call& c) {
  const Value x = c[0];
  const Value axes = c.list(1, "axes");
  if (!axes || axes.numel() == 0) {
    if (!is_static(x.shape())) {
      c.b.note(NoteKind::Ambiguity,
               "it drops every axis of size 1, and its dynamic axes are taken to be longer");
    }
    Ints ones = axis_range(0, x.rank());
    std::erase_if(ones, [&](int64_t axis) { return x.dim(axis) != 1; });
    return {squeeze(x, ones)};
  }
  if (const std::optional<Ints> fixed = constant_axes(axes, x.rank())) return {squeeze(x, *fixed)};
  return {without_axes(x, axes)};
}

Values unsqueezed(const Call& c) {
  const Value x = c[0];
  const Value axes = required_list(c, 1, "axes");
  const int64_t rank = x.rank() + axes.dim(0).value();
  require(rank <= kMostAxes, "the result has too many axes");
  if (const std::optional<Ints> fixed = constant_axes(axes, rank)) return {unsqueeze(x, *fixed)};
  const Value is_old = axes_left_out(axes, rank);
  const Value sizes = concat({c.b.ints({1}), c.b.sizes(x.shape())}, 0);
  return {reshape(x, sizes_in(gather(sizes, cumsum(is_old, 0) * is_old, 0)))};
}

Values transposed(const Call& c) {
  Ints reversed = axis_range(0, c[0].rank());
  std::ranges::reverse(reversed);
  return {transpose(c[0], c.attributes.ints_or("perm", reversed))};
}

Values parts(const Call& c) {
  const Value x = c[0];
  const int64_t axis = c.axis(0, x.rank());
  const int64_t count = std::ssize(c.node.outputs);
  if (const Value lengths = c.list(1, "split")) {
    require(lengths.dim(0) == count, "it needs one length for each output");
    return emit_sized(Op::Split, {x, lengths}, {{"axis", axis}});
  }
  const Dim& total = x.dim(axis);
  const bool is_even = !c.attributes.has("num_outputs");
  Dims lengths(count, is_even ? floor_div(total, count) : ceil_div(total, count));
  if (!is_even) lengths.back() = total - lengths.front() * (count - 1);
  if (total.is_static() || !is_even) return split(x, axis, lengths);
  Type type = x.type();
  type.shape[axis] = lengths.front();
  return c.b.emit_typed(Op::Split, {x}, {{"axis", axis}, {"num_outputs", count}},
                        Types(count, type));
}

// Exporters mean "to the end" by the largest int32 too.
Value with_open_ends(Value ends) {
  const Dims* known = ends.contents();
  if (known == nullptr) return ends;
  Dims bounds = *known;
  for (Dim& bound : bounds) {
    if (bound == highest_integer(DType::I32)) bound = Interval::kMax;
  }
  return ends.builder().sizes(bounds);
}

Values sliced(const Call& c) {
  const Value x = c[0];
  Value starts = required_list(c, 1, "starts");
  Value ends = with_open_ends(required_list(c, 2, "ends"));
  Value steps = c.list(4);
  const int64_t count = starts.dim(0).value();
  require(count <= x.rank(), "it slices more axes than there are");
  const Value axes = c.list(3, "axes");
  std::optional<Ints> fixed = axes ? constant_axes(axes, x.rank()) : axis_range(0, count);
  if (!fixed) {
    const auto on_every_axis = [&](Value values, int64_t otherwise) {
      return placed_on_axes(c.b.ints(Ints(x.rank(), otherwise)), axes, values);
    };
    starts = on_every_axis(starts, 0);
    ends = on_every_axis(ends, Interval::kMax);
    if (steps) steps = on_every_axis(steps, 1);
    fixed = axis_range(0, x.rank());
  }
  if (steps && steps.constant() && steps.constant()->ints() == Ints(fixed->size(), 1)) steps = {};
  return emit_sized(Op::Slice, {x, starts, ends, c.b.ints(*fixed), steps});
}

// Takes off what the negative ones of `pads` stand for.
Value cropped(Value x, const Ints& pads) {
  for (int64_t axis = 0; axis < std::ssize(pads) / 2; ++axis) {
    const Dim before = max(-Dim(pads[axis]), 0);
    const Dim left = x.dim(axis) - before - max(-Dim(pads[axis + x.rank()]), 0);
    require(!known_lt(left, 0), "it crops more than there is");
    if (left != x.dim(axis)) x = narrow(x, axis, before, left);
  }
  return x;
}

Values padded(const Call& c) {
  const Value x = c[0];
  Value amounts = required_list(c, 1, "pads");
  if (const Value axes = c.list(3)) {
    const Value none = c.b.ints(Ints(x.rank(), 0));
    const auto side = [&](const Dim& start) {
      return placed_on_axes(none, axes, narrow(amounts, 0, start, axes.dim(0)));
    };
    amounts = concat({side(0), side(axes.dim(0))}, 0);
  }
  require(!known_different(amounts.dim(0), 2 * x.rank()), "it needs two amounts for each axis");
  const Ints pads = amounts.constant() != nullptr ? amounts.constant()->ints() : Ints();
  if (!pads.empty()) amounts = maximum(amounts, 0);
  if (c.attributes.string_or("mode", "constant") != "constant")
    return emit_sized(Op::Pad, {cropped(x, pads), amounts}, c.only({"mode"}));
  const Attribute* value = c.attributes.find("value");
  const Value fill = value != nullptr            ? c.b.scalar(value->as_float(), x.dtype())
                     : c[2] && c[2].numel() != 0 ? as_scalar(c[2])
                                                 : Value();
  return {cropped(emit_sized(Op::Pad, {x, amounts, fill}).front(), pads)};
}

Values centred(const Call& c) {
  Value x = c[0];
  const Ints axes = c.attributes.ints_or("axes", axis_range(0, x.rank()));
  const Dims sizes = sizes_in(required_list(c, 1));
  require(sizes.size() == axes.size(), "it needs one size for each axis");
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim have = x.dim(axes[i]);
    const Dim missing = max(sizes[i] - have, 0);
    Dims before(x.rank(), 0);
    Dims after = before;
    const int64_t axis = wrap_axis(axes[i], x.rank());
    before[axis] = floor_div(missing, 2);
    after[axis] = missing - before[axis];
    x = narrow(pad(x, before, after), axis, floor_div(max(have - sizes[i], 0), 2), sizes[i]);
  }
  return {x};
}

Values space_to_depth(const Call& c) {
  const Value y = unary(Op::SpaceToDepth, c[0], c.only({"blocksize"}));
  if (c.attributes.string_or("mode", "DCR") == "DCR") return {y};
  const Dim block = c.integer("blocksize");
  const Value grouped = reshape(y, {y.dim(0), block * block, c[0].dim(1), y.dim(2), y.dim(3)});
  return {reshape(swap_axes(grouped, 1, 2), y.shape())};
}

Values counted(const Call& c) {
  const DType dtype = is_half(c[0].dtype()) ? DType::F32 : c[0].dtype();
  const auto bound = [&](size_t index) { return cast(as_scalar(c[index]), dtype); };
  return {cast(emit(Op::Range, {bound(0), bound(1), bound(2)}), c[0].dtype())};
}

Values identity_matrix(const Call& c) {
  require(c[0].rank() == 2, "it needs a matrix");
  const Value rows = iota_along(c.b, c[0].dim(0), 0, 2) + c.attributes.int_or("k", 0);
  return {cast(equal(rows, iota(c.b, c[0].dim(1))), c.dtype("dtype").value_or(c[0].dtype()))};
}

}  // namespace

Value without_axes(Value x, Value axes) {
  const int64_t rank = x.rank() - axes.dim(0).value();
  require(rank >= 0, "it drops more axes than there are");
  if (rank == 0) return reshape(x, {});
  // The axis that stays in place i is the one with i others that stay before it.
  Builder& b = x.builder();
  const Value stayed = cumsum(axes_left_out(axes, x.rank()), 0);
  const Value sources =
      reduce_sum(cast(less_equal(stayed, iota_along(b, rank, 0, 2)), DType::I64), {1});
  return reshape(x, sizes_in(gather(b.sizes(x.shape()), sources, 0)));
}

void add_layout_rules(Rules& rules) {
  rules.add("Flatten Tile DepthToSpace ReverseSequence", as_written);
  rules.add("Shape", shape_of);
  rules.add("Size", [](const Call& c) { return Values{c.b.size(c[0].numel())}; });
  rules.add("Reshape", reshaped);
  rules.add("Expand", expanded);
  rules.add("ConstantOfShape", filled);
  rules.add("Squeeze", squeezed);
  rules.add("Unsqueeze", unsqueezed);
  rules.add("Transpose", transposed);
  rules.add("Concat", [](const Call& c) { return Values{concat(c.inputs, c.integer("axis"))}; });
  rules.add("Split", parts);
  rules.add("Slice", sliced);
  rules.add("Pad", padded);
  rules.add("CenterCropPad", centred);
  rules.add("SpaceToDepth", space_to_depth);
  rules.add("Trilu com.microsoft::Trilu", [](const Call& c) {
    require(c[0].rank() >= 2, "it needs a matrix");
    return Values{emit(Op::Trilu, {c[0], as_scalar(c[1])}, c.attributes)};
  });
  rules.add("Range", counted);
  rules.add("EyeLike", identity_matrix);
}

}  // namespace opcast::onnx
