// Choosing, gathering, ranking and accumulating elements without the op that does it.
#include "legalise/positions.h"
#include "legalise/rewrites.h"

namespace opcast {
namespace {

Values where_by_masking(const Rejected& at) {
  const Value condition = at.input(0);
  const DType dtype = at.type().dtype;
  if (dtype == DType::Bool) {
    return {logical_or(logical_and(condition, at.input(1)),
                       logical_and(logical_not(condition), at.input(2)))};
  }
  if (!is_integer(dtype)) return {};  // 0 times infinity is NaN
  const Value mask = cast(condition, dtype);
  return {mask * at.input(1) + (1 - mask) * at.input(2)};
}

// Both choices lie in one table, and the condition picks the position.
Values where_by_gathering(const Rejected& at) {
  const Value yes = at.input(1);
  const Value no = at.input(2);
  const Value from_no = flat_offsets(at.b, no.shape(), no.shape());
  const Value from_yes = flat_offsets(at.b, yes.shape(), yes.shape()) + no.numel();
  const Value positions = from_no + cast(at.input(0), DType::I64) * (from_yes - from_no);
  const Value chosen = take(concat({flatten(no), flatten(yes)}, 0), positions, 0);
  return {unsqueeze(chosen, axis_range(0, std::ssize(at.type().shape) - chosen.rank()))};
}

Values triangle_by_masking(const Rejected& at) {
  const Value x = at.input(0);
  Value rows = iota_along(at.b, x.dim(-2), 0, 2);
  if (at.input(1)) rows = rows + at.input(1);
  const Value columns = iota(at.b, x.dim(-1));
  const bool upper = at.attributes().int_or("upper", 1) != 0;
  const Value outside = upper ? less(columns, rows) : less(rows, columns);
  return {x.dtype() == DType::Bool ? logical_and(x, logical_not(outside)) : where(outside, 0, x)};
}

Values gather_elements_from_flat(const Rejected& at) {
  const Rows rows = as_rows(at.input(0), at.input(1), at.attributes().int_or("axis", 0));
  return {take(rows.table, rows.positions, 0)};
}

Values gather_nd_from_rows(const Rejected& at) {
  if (at.attributes().int_or("batch_dims", 0) != 0) return {};
  const Rows rows = as_rows(at.input(0), at.input(1));
  return {take(rows.table, rows.positions, 0)};
}

Values cumulative_sum_by_doubling(const Rejected& at) {
  const Value x = at.input(0);
  const int64_t axis = wrap_axis(elements_as_dims(at.input(1)).at(0).value(), x.rank());
  const Ints reversed = at.attributes().int_or("reverse", 0) != 0 ? Ints{axis} : Ints{};
  Dims one_slice = x.shape();
  one_slice[static_cast<size_t>(axis)] = 1;
  const Value zeros = full(at.b, one_slice, 0, x.dtype());
  const Value counting = iota(at.b, x.dim(axis)) + 1;
  // Position 0 holds the zeros that come in from the front; (p + |p|) / 2 is max(p, 0).
  const auto shifted = [&](Value values, Value distance) {
    const Value positions = counting - distance;
    return take(concat({zeros, values}, axis), (positions + abs(positions)) / 2, axis);
  };
  Value terms = flip(x, reversed);
  if (at.attributes().int_or("exclusive", 0) != 0) terms = shifted(terms, at.b.integer(1));
  const Value sums = scan_by_doubling(at, terms, x.dim(axis), [&](Value partial, Value distance) {
    return partial + shifted(partial, distance);
  });
  return {flip(sums, reversed)};
}

Values smallest_as_largest(const Rejected& at) {
  if (at.attributes().int_or("largest", 1) != 0) return {};
  // -1 - x reverses the order of integers, and never overflows.
  const auto mirrored = [&](Value x) { return is_float(x.dtype()) ? -x : binary(Op::Sub, -1, x); };
  Values inputs = at.node.inputs;
  inputs[0] = mirrored(inputs[0]);
  Attributes attributes = at.attributes();
  attributes.erase("largest");
  const Values found = at.again(inputs, attributes);
  return {mirrored(found[0]), found[1]};
}

// For a k that is computed where it has to be constant.
Values top_k_of_full_sort(const Rejected& at) {
  const int64_t axis = at.attributes().int_or("axis", -1);
  const Dim& size = at.input(0).dim(axis);
  if (!at.input(1) || at.input(1).constant() || !size.is_static()) return {};
  const Dim k = elements_as_dims(at.input(1)).at(0);
  const Values sorted = at.b.emit_all(Op::TopK, {at.input(0), at.b.sizes({size})}, at.attributes());
  return {narrow(sorted[0], axis, 0, k), narrow(sorted[1], axis, 0, k)};
}

// Each half of an int64 is exact in float64: a stable sort by the low one, then by the high one.
Values top_k_by_halves(const Rejected& at) {
  const Value x = at.input(0);
  if (x.dtype() != DType::I64 || !at.input(1) || !at.has(Op::TopK, DType::F64)) return {};
  constexpr int64_t kHalf = int64_t{1} << 32;
  const int64_t axis = at.attributes().int_or("axis", -1);
  const auto order_by = [&](Value half, Value count) {
    return at.b.emit_all(Op::TopK, {cast(half, DType::F64), count}, at.attributes())[1];
  };
  const Value by_low = order_by(x - x / kHalf * kHalf, at.b.sizes({x.dim(axis)}));
  const Value by_high = order_by(gather_elements(x / kHalf, by_low, axis), at.input(1));
  const Value order = gather_elements(by_low, by_high, axis);
  return {gather_elements(x, order, axis), order};
}

// A stable sort brings the positions of the elements that are set to the front, in order.
Values non_zero_by_sorting(const Rejected& at) {
  const Value x = at.input(0);
  if (x.rank() == 0 || !is_static(x.shape())) return {};
  const Value is_set = flatten(cast(x, DType::Bool));
  const Dim count = at.b.as_dim(reduce_sum(cast(is_set, DType::I32), {0}), {0, x.numel().value()});
  Value rest = narrow(top_k(cast(is_set, DType::F32), x.numel(), 0).second, 0, 0, count);
  Values coordinates;
  for (int64_t axis = x.rank() - 1; axis > 0; --axis) {
    const Value outer = rest / x.dim(axis);
    coordinates.insert(coordinates.begin(), rest - outer * x.dim(axis));
    rest = outer;
  }
  coordinates.insert(coordinates.begin(), rest);
  return {stack(coordinates, 0)};
}

// Whether the limit on the number of picks can never be reached.
bool allows_every_box(Value most, const Dim& count) {
  if (!most) return false;
  if (constant_number(most).value_or(0) >= INT32_MAX) return true;
  return most.contents() != nullptr && known_le(count, most.contents()->front());
}

// For one image and class, with boxes given by their corners and no limits.
Values suppress_box_by_box(const Rejected& at) {
  const Dim count = at.input(0).dim(1);
  if (at.input(0).dim(0) != 1 || at.input(1).dim(1) != 1 || !at.input(3) || at.input(4)) return {};
  if (at.attributes().int_or("center_point_box", 0) != 0) return {};
  if (!allows_every_box(at.input(2), count)) return {};
  const Value order = top_k(flatten(at.input(1)), count, 0).second;
  const Value boxes = take(squeeze(at.input(0), {0}), order, 0);
  // ONNX takes either pair of opposite corners.
  const Value low = minimum(narrow(boxes, 1, 0, 2), narrow(boxes, 1, 2, 2));
  const Value high = maximum(narrow(boxes, 1, 0, 2), narrow(boxes, 1, 2, 2));
  const auto area = [](Value sides) { return select(sides, 1, 0) * select(sides, 1, 1); };
  const Value areas = area(high - low);
  const auto step = [&](Value i, const Values& kept) {
    const Value sides = minimum(high, take(high, i, 0)) - maximum(low, take(low, i, 0));
    const Value shared = area(maximum(sides, 0));
    const Value overlap = shared / (areas + take(areas, i, 0) - shared);
    const Value covered = logical_and(greater(overlap, cast(at.input(3), overlap.dtype())),
                                      greater(iota(at.b, count), i));
    return LoopStep{{logical_and(kept[0], logical_not(logical_and(covered, take(kept[0], i, 0))))}};
  };
  const Value all = full(at.b, {count}, 1, DType::Bool);
  const Value kept = loop(at.b, at.b.size(count), Value(), {all}, step)[0];
  const Value picks = take(order, swap_axes(emit(Op::NonZero, {kept}), 0, 1), 0);
  return {concat({picks * 0, picks * 0, picks}, 1)};
}

}  // namespace

void add_selection_rewrites(LegalRewrites& rewrites) {
  rewrites.add(Op::Where, Tier::Decompose, where_by_masking);
  rewrites.add(Op::Where, Tier::Detour, where_by_gathering);
  rewrites.add(Op::Trilu, Tier::Decompose, triangle_by_masking);
  rewrites.add(Op::GatherElements, Tier::Decompose, gather_elements_from_flat);
  rewrites.add(Op::GatherND, Tier::Decompose, gather_nd_from_rows);
  rewrites.add(Op::CumSum, Tier::Decompose, cumulative_sum_by_doubling);
  rewrites.add(Op::TopK, Tier::Decompose, smallest_as_largest);
  rewrites.add(Op::TopK, Tier::Detour, top_k_of_full_sort);
  rewrites.add(Op::TopK, Tier::Detour, top_k_by_halves);
  rewrites.add(Op::NonMaxSuppression, Tier::Detour, suppress_box_by_box);
  rewrites.add(Op::NonZero, Tier::Detour, non_zero_by_sorting);
}

}  // namespace opcast
