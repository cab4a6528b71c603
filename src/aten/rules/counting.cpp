// Distinct elements and histograms.
#include "aten/parts/iterating.h"
#include "aten/parts/numerics.h"
#include "aten/parts/ordering.h"
#include "aten/parts/reducing.h"

namespace opcast {
namespace {

// The order that sorts the rows of a matrix: stable sorts by each column, from the last.
Value lexicographic_order(Value rows) {
  if (rows.dim(1) == 1) return sorted_rows(flatten(rows)).indices;
  const auto sort_by_column = [&](Value step, const Values& order) {
    const Value column = gather(rows, binary(Op::Sub, rows.dim(1) - 1, step), 1);
    return Values{gather(order[0], sorted_rows(gather(column, order[0], 0)).indices, 0)};
  };
  return iterate(rows.dim(1), {iota(rows.builder(), rows.dim(0))}, sort_by_column)[0];
}

// The distinct values, each element's place among them, and how often each occurs.
Args distinct(const Call& c, bool consecutive) {
  Builder& b = c.builder();
  const bool by_slices = c.has("dim");
  const Value x = by_slices ? with_an_axis(c.self()) : flatten(c.self());
  const int64_t axis = by_slices ? c.axis("dim", x) : 0;
  const Dim count = x.dim(axis);
  const Value none = b.ints({});
  if (x.numel() == 0) {
    require(count == 0, "the slices to compare are empty");
    return {x, by_slices || !c.flag("return_inverse") ? none : reshape(none, c.self().shape()),
            none};
  }

  const Value slices = move_axis(x, axis, 0);
  const Value rows = reshape(slices, {count, reduced_count(slices, axis_range(1, x.rank()))});
  const Value positions = iota(b, count);
  const Value order = consecutive ? positions : lexicographic_order(rows);
  const Value sorted = consecutive ? rows : gather(rows, order, 0);
  const Value previous = gather(sorted, positions - cast(greater(positions, 0), DType::I64), 0);
  const Value opens = logical_or(equal(positions, 0), reduce_any(not_equal(sorted, previous), {1}));
  const Value starts = flatten(emit(Op::NonZero, {opens}));
  const Value ends = narrow(concat({starts, b.sizes({count})}, 0), 0, 1, starts.dim(0));

  Value places = cumsum(cast(opens, DType::I64), 0) - 1;
  if (!consecutive) places = scatter_elements(places, order, places, 0);
  const Value values = gather(x, consecutive ? starts : gather(order, starts, 0), axis);
  if (by_slices) return {values, places, ends - starts};
  return {values, c.flag("return_inverse") ? reshape(places, c.self().shape()) : none,
          c.flag("return_counts") ? ends - starts : none};
}

Value tally(Value bins, Value weights, const Dim& size) {
  const Value zeros = full(bins.builder(), {size}, 0, weights.dtype());
  return bins.numel() == 0 ? zeros : scatter_elements(zeros, bins, weights, 0, "add");
}

Arg bincount(const Call& c) {
  Builder& b = c.builder();
  const Value bins = cast(c.self(), DType::I64);
  Value weights = full_like(bins, 1);
  if (c.has("weights") && bins.numel() != 0) {
    weights = c.tensor("weights");
    if (weights.dtype() != DType::F32) weights = cast(weights, DType::F64);
  }
  const Dim least = c["minlength"].dim();
  if (bins.numel() == 0) return tally(bins, weights, least);
  const Value size = reduce_max(concat({bins + 1, b.sizes({least})}, 0), {0});
  return tally(bins, weights, b.as_dim(size, {0, Interval::kMax}));
}

struct Span {
  Value low, high;
};

// The given bounds or else the data's, moved apart by `slack` if they meet.
Span span_of(Value x, const Floats& bounds, double slack, double empty_high) {
  Builder& b = x.builder();
  Span span = {b.scalar(0, x.dtype()), b.scalar(empty_high, x.dtype())};
  if (!bounds.empty()) {
    span = {b.scalar(bounds.front(), x.dtype()), b.scalar(bounds.back(), x.dtype())};
  } else if (x.numel() != 0) {
    span = {reduce_min(x, {0}), reduce_max(x, {0})};
  }
  const Value widen = cast(equal(span.low, span.high), x.dtype()) * slack;
  return {span.low - widen, span.high + widen};
}

Value is_within(Value x, const Span& span) {
  return logical_and(greater_equal(x, span.low), less_equal(x, span.high));
}

Arg histc(const Call& c) {
  const Value x = widened(flatten(c.self()));
  const Dim count = c["bins"].dim();
  const Floats bounds = {c["min"].number(), c["max"].number()};
  const Span span = span_of(x, bounds[0] == bounds[1] && x.numel() != 0 ? Floats{} : bounds, 1, 0);
  const Value inside = is_within(x, span);
  const Value place = minimum((x - span.low) * count / (span.high - span.low), count - 1);
  const Value bins = cast(where(inside, place, 0), DType::I64);
  return cast(tally(bins, cast(inside, DType::I64), count), c.self().dtype());
}

Value even_edges(Value x, const Dim& count, const Floats& bounds) {
  const Span span = span_of(x, bounds, 0.5, 1);
  const Value steps = cast(iota(x.builder(), count + 1), x.dtype());
  const Value width = (span.high - span.low) / count;
  // Each half is measured from its own end, so that both ends are exact.
  return where(less(steps, floor_div(count + 1, 2)), span.low + steps * width,
               span.high + (steps - count) * width);
}

// `coordinates` has one vector for each axis of the histogram, and `bins` its edges or their
// number.
Args histogram(const Call& c, const Values& coordinates, const Args& bins) {
  require(!bins.empty() && bins.size() == coordinates.size(), "each axis needs its own bins");
  const Floats range = c["range"].numbers();
  require(range.empty() || range.size() == 2 * bins.size(), "each axis needs two bounds");
  Value weights = c.has("weight") ? flatten(c.tensor("weight")) : full_like(coordinates[0], 1);
  Value cell = c.builder().integer(0);
  Dims shape;
  Values all_edges;
  for (size_t i = 0; i < bins.size(); ++i) {
    const Value x = coordinates[i];
    const Floats bounds = range.empty() ? range : Floats{range[2 * i], range[2 * i + 1]};
    const Value edges =
        bins[i].is_tensor() ? bins[i].tensor() : even_edges(x, bins[i].dim(), bounds);
    const Dim count = edges.dim(0) - 1;
    weights = where(is_within(x, {select(edges, 0, 0), select(edges, 0, count)}), weights, 0);
    cell = cell * count + clamp(insertion_points(edges, x, true) - 1, 0, count - 1);
    shape.push_back(count);
    all_edges.push_back(edges);
  }
  const Value counts = reshape(tally(cell, weights, product(shape)), shape);
  if (!c.flag("density")) return {counts, all_edges};
  // One width at a time, since a cell's volume soon overflows a half type.
  Value density = counts / sum_all(counts);
  for (int64_t axis = 0; axis < counts.rank(); ++axis) {
    const Value edges = all_edges[axis];
    Dims along(counts.rank() - axis, 1);
    along[0] = shape[axis];
    const Value widths = narrow(edges, 0, 1, along[0]) - narrow(edges, 0, 0, along[0]);
    density = density / reshape(widths, along);
  }
  return {density, all_edges};
}

Args histogram_of_points(const Call& c) {
  const Value points = c.self();
  Values coordinates;
  for (int64_t i = 0; i < points.dim(-1).value(); ++i) {
    coordinates.push_back(flatten(select(points, -1, i)));
  }
  const Arg& bins = c["bins"];
  return histogram(c, coordinates, bins.is_list() ? bins.items() : Args(coordinates.size(), bins));
}

}  // namespace

void add_counting_rules(LoweringRules& rules) {
  rules.add({"_unique2", "unique_dim"}, [](const Call& c) { return distinct(c, false); });
  rules.add("_unique", [](const Call& c) {
    const Args results = distinct(c, false);
    return Args{results[0], results[1]};
  });
  rules.add({"unique_consecutive", "unique_dim_consecutive"},
            [](const Call& c) { return distinct(c, true); });
  rules.add("bincount", bincount);
  rules.add("histc", histc);
  rules.add("histogram", [](const Call& c) {
    const Args results = histogram(c, {flatten(c.self())}, {c["bins"]});
    return Args{results[0], results[1].items()[0]};
  });
  rules.add("histogramdd", histogram_of_points);
}

}  // namespace opcast
