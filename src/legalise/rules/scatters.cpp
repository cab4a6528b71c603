// Scatters in the forms of older opsets. Each is first seen as writing rows of a table.
#include <algorithm>
#include <limits>

#include "legalise/legality.h"
#include "legalise/positions.h"
#include "legalise/rewrites.h"
#include "support/error.h"

namespace opcast {
namespace {

// updates[i] goes to table[positions[i]].
struct RowWrites {
  Value table;
  Value positions;
  Value updates;
};

RowWrites as_row_writes(const Rejected& at) {
  const Rows rows = at.node.op == Op::ScatterND
                        ? as_rows(at.input(0), at.input(1))
                        : as_rows(at.input(0), at.input(1), at.attributes().int_or("axis", 0));
  Dims shape = rows.table.shape();
  shape[0] = rows.positions.numel();
  return {rows.table, flatten(rows.positions), reshape(at.input(2), shape)};
}

std::string reduction_of(const Rejected& at) {
  return at.attributes().string_or("reduction", "none");
}

// With one element for each row of `rows`, along its first axis.
Value per_row(Value vector, Value rows) { return unsqueeze(vector, axis_range(1, rows.rank())); }

Values finished(const Rejected& at, Value table) { return {reshape(table, at.input(0).shape())}; }

Value combined(const std::string& reduction, Value a, Value b) {
  const bool grows = reduction == "add" || reduction == "max";
  if (a.dtype() == DType::Bool) return grows ? logical_or(a, b) : logical_and(a, b);
  if (reduction == "add" || reduction == "mul") return grows ? a + b : a * b;
  return grows ? maximum(a, b) : minimum(a, b);
}

Value overwritten(const RowWrites& writes) {
  return emit(Op::ScatterND, {writes.table, unsqueeze(writes.positions, {1}), writes.updates},
              {{kGuarded, 1}});
}

Values elements_as_scatter(const Rejected& at) {
  if (reduction_of(at) != "none" || at.opset >= 11) return {};
  const Value x = at.input(0);
  const int64_t axis = wrap_axis(at.attributes().int_or("axis", 0), x.rank());
  const bool is_guarded = at.attributes().has(kGuarded);
  const Value positions = is_guarded ? at.input(1) : as_positions(at.input(1), x.dim(axis));
  return {emit(Op::Scatter, {x, positions, at.input(2)}, {{"axis", axis}, {kGuarded, 1}})};
}

Values coordinates_as_elements(const Rejected& at) {
  if (reduction_of(at) != "none" && at.opset < 16) return {};
  const RowWrites writes = as_row_writes(at);
  const Value positions = expand(per_row(writes.positions, writes.table), writes.updates.shape());
  Attributes attributes = at.attributes();
  attributes.set("axis", 0);
  if (reduction_of(at) == "none") attributes.set(kGuarded, 1);
  return finished(at,
                  emit(Op::ScatterElements, {writes.table, positions, writes.updates}, attributes));
}

Values elements_as_coordinates(const Rejected& at) {
  if (reduction_of(at) != "none" || !at.has(Op::ScatterND, at.type().dtype)) return {};
  return finished(at, overwritten(as_row_writes(at)));
}

bool are_distinct(Value positions) {
  if (known_le(positions.numel(), 1)) return true;
  if (!positions.constant()) return false;
  Ints sorted = positions.constant()->ints();
  std::ranges::sort(sorted);
  return std::ranges::adjacent_find(sorted) == sorted.end();
}

// Positions lie inside the table, so a float holds them exactly where TopK takes no int64.
Value sort_keys(const Rejected& at, const RowWrites& writes) {
  if (known_le(writes.table.dim(0), at.legality.exact_integers_in(DType::F32).high))
    return cast(writes.positions, DType::F32);
  return at.has(Op::TopK, DType::I64) ? writes.positions : cast(writes.positions, DType::F64);
}

// Sorting puts the updates of one row side by side, and a prefix scan then leaves their total in
// the last of them. That takes memory in proportion to the updates, where a one-hot product would
// take their number times the table's, and would spread one NaN over every row.
Value reduced_by_sorting(const Rejected& at, const RowWrites& writes) {
  const std::string reduction = reduction_of(at);
  const Dim count = writes.positions.dim(0);
  const Dim row_count = writes.table.dim(0);
  const Value order = top_k(sort_keys(at, writes), count, 0).second;
  const Value rows = take(writes.positions, order, 0);
  const Value no_row = at.b.ints({-1});
  const Value counting = iota(at.b, count) + 1;
  const Value rows_after_none = concat({no_row, rows}, 0);
  const Value totals = scan_by_doubling(
      at, take(writes.updates, order, 0), count, [&](Value partial, Value distance) {
        const Value place = counting - distance;
        const Value earlier = (place + abs(place)) / 2;  // counted from 1, and 0 for none
        const Value same_row = equal(take(rows_after_none, earlier, 0), rows);
        const Value more = combined(reduction, take(partial, abs(earlier - 1), 0), partial);
        return where(per_row(same_row, partial), more, partial);
      });
  // All but the last update of each row go to a spare row.
  const Value goes_on = cast(equal(take(concat({rows, no_row}, 0), counting, 0), rows), DType::I64);
  const Value targets = rows + goes_on * binary(Op::Sub, row_count, rows);
  Dims spare = writes.table.shape();
  spare[0] = 1;
  const Value table = concat({writes.table, full(at.b, spare, 0, totals.dtype())}, 0);
  const Value results = combined(reduction, take(writes.table, rows, 0), totals);
  return slice(overwritten({table, targets, results}), 0, 0, -1);
}

Values reduce_then_overwrite(const Rejected& at) {
  if (reduction_of(at) == "none") return {};
  RowWrites writes = as_row_writes(at);
  if (writes.updates.numel() == 0) return {at.input(0)};
  if (!are_distinct(writes.positions)) return finished(at, reduced_by_sorting(at, writes));
  writes.updates =
      combined(reduction_of(at), take(writes.table, writes.positions, 0), writes.updates);
  return finished(at, overwritten(writes));
}

// For a target that takes no more indices along the axis than the data has elements there.
Values scatter_into_longer_data(const Rejected& at) {
  if (at.cause != Cause::Form && at.cause != Cause::Size) return {};
  const Condition* condition = at.legality.avoided(at.node).condition;
  if (condition == nullptr || !condition->mentions("outgrows")) return {};
  const Value x = at.input(0);
  const int64_t axis = wrap_axis(at.attributes().int_or("axis", 0), x.rank());
  Dims spare = x.shape();
  spare[static_cast<size_t>(axis)] = at.input(1).dim(axis);
  const Value longer = concat({x, full(at.b, spare, 0, x.dtype())}, axis);
  const Value written = emit(
      at.node.op, {longer, as_positions(at.input(1), x.dim(axis)), at.input(2)}, at.attributes());
  return {narrow(written, axis, 0, x.dim(axis))};
}

// Offers every update to every element along the axis. While that is small it beats sorting, on a
// target that lacks a reduction which its opset has.
Values reduce_over_matches(const Rejected& at) {
  constexpr int64_t kMostPairs = 1 << 22;
  const std::string reduction = reduction_of(at);
  const Value x = at.input(0), updates = at.input(2);
  if (reduction == "none" || at.opset < 18 || at.cause == Cause::Dtype || !is_float(x.dtype())) {
    return {};
  }
  const int64_t axis = wrap_axis(at.attributes().int_or("axis", 0), x.rank());
  Dims others = updates.shape();
  others[static_cast<size_t>(axis)] = x.dim(axis);
  if (others != x.shape() || !known_le(updates.numel() * x.dim(axis), kMostPairs)) return {};
  const auto in_four_axes = [&](Value each) {
    const auto middle = each.shape().begin() + axis;
    return reshape(each, {product({each.shape().begin(), middle}), 1, *middle,
                          product({middle + 1, each.shape().end()})});
  };
  const Value hits = equal(in_four_axes(as_positions(at.input(1), x.dim(axis))),
                           iota_along(at.b, x.dim(axis), 1, 4));
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const auto [op, neutral] = reduction == "add"   ? std::pair(Op::ReduceSum, 0.0)
                             : reduction == "mul" ? std::pair(Op::ReduceProd, 1.0)
                             : reduction == "max" ? std::pair(Op::ReduceMax, -kInfinity)
                                                  : std::pair(Op::ReduceMin, kInfinity);
  const Value totals = reduce(op, where(hits, in_four_axes(updates), neutral), {2});
  return {combined(reduction, x, reshape(totals, x.shape()))};
}

// For each row of the table, 1 + the number of the last update that goes there, or 0.
Value last_writers(Builder& b, const RowWrites& writes) {
  const Dim& row_count = writes.table.dim(0);
  if (const Tensor* positions = writes.positions.constant(); positions && row_count.is_static()) {
    Ints writers(static_cast<size_t>(row_count.value()), 0);
    int64_t number = 0;
    for (const int64_t row : positions->ints()) {
      require(row >= 0 && row < row_count.value(), "an index is out of range");
      writers[static_cast<size_t>(row)] = ++number;
    }
    return b.ints(writers);
  }
  // The leading -1 matches no row, and keeps the reduction from being empty.
  const Value positions = concat({b.ints({-1}), writes.positions}, 0);
  const Value hits = equal(iota_along(b, row_count, 0, 2), positions);
  const Value numbers = cast(iota(b, positions.dim(0)), DType::I32);
  return cast(reduce_max(cast(hits, DType::I32) * numbers, {1}), DType::I64);
}

Values overwrite_by_gathering(const Rejected& at) {
  if (reduction_of(at) != "none") return {};
  const RowWrites writes = as_row_writes(at);
  const Dim row_count = writes.table.dim(0);
  const Value writers = last_writers(at.b, writes);
  const Value own = iota(at.b, row_count);
  const Value is_kept = cast(equal(writers, 0), DType::I64);
  const Value sources = is_kept * own + (1 - is_kept) * (writers + (row_count - 1));
  return finished(at, take(concat({writes.table, writes.updates}, 0), sources, 0));
}

}  // namespace

void add_scatters_rewrites(LegalRewrites& rewrites) {
  rewrites.add(Op::ScatterElements, Tier::Respell, elements_as_scatter);
  rewrites.add(Op::ScatterElements, Tier::Respell, scatter_into_longer_data);
  rewrites.add(Op::ScatterElements, Tier::Decompose, reduce_over_matches);
  rewrites.add(Op::ScatterElements, Tier::Decompose, elements_as_coordinates);
  rewrites.add(Op::ScatterND, Tier::Decompose, coordinates_as_elements);
  rewrites.add({Op::ScatterElements, Op::ScatterND}, Tier::Decompose, reduce_then_overwrite);
  rewrites.add({Op::ScatterElements, Op::ScatterND}, Tier::Detour, overwrite_by_gathering);
}

}  // namespace opcast
