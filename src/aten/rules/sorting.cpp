// Sorting, and the statistics that depend on order.
#include "aten/parts/numerics.h"
#include "aten/parts/ordering.h"
#include "aten/parts/reducing.h"

namespace opcast {
namespace {

Sorted sorted_by(const Call& c, int64_t axis, bool descending) {
  const Dim length = with_an_axis(c.self()).dim(axis);
  return sorted_along(c.self(), axis, length, descending, c.builder().strict());
}

// The reduced axis moved to the end; all elements if the call names none.
Value rows_of(const Call& c) {
  const Value x = with_an_axis(c.self());
  return c.has("dim") ? move_axis(x, c.axis("dim", x), -1) : flatten(x);
}

Arg top(const Call& c) {
  const Value x = c.self();
  const int64_t axis = c.axis("dim", x);
  const Dim count = c["k"].dim();
  const Sorted best = sorted_along(x, axis, count, c.flag("largest"), c.builder().strict());
  return Args{best.values, best.indices};
}

// The elements of sorted rows at `place`, which has a last axis of size 1.
Arg pick(const Call& c, const Sorted& rows, Value place) {
  Dims shape = rows.values.shape();
  shape.back() = 1;
  const auto element = [&](Value part) {
    const Value found = product(shape) == 0 ? full(c.builder(), shape, 0, part.dtype())
                                            : gather_elements(part, expand(place, shape), -1);
    const bool keeps = c.flag("keepdim") && c.self().rank() > 0;
    return keeps ? move_axis(found, -1, c.axis("dim", c.self())) : squeeze(found, {-1});
  };
  if (!c.has("dim")) return element(rows.values);
  return Args{element(rows.values), element(rows.indices)};
}

Arg kth_value(const Call& c) {
  return pick(c, sorted_rows(rows_of(c)), c.builder().sizes({c["k"].dim() - 1}));
}

// How many elements of each row are not NaN.
Value count_numbers(Value rows) {
  if (!is_float(rows.dtype())) return rows.builder().sizes({rows.dim(-1)});
  return sum_over(cast(logical_not(is_nan(rows)), DType::I64), {rows.rank() - 1}, true);
}

// The lower of the two middle elements. Unless NaNs are skipped, the first one is the result.
Rule median(bool skips_nan) {
  return [skips_nan](const Call& c) -> Arg {
    const Value rows = rows_of(c);
    if (rows.dim(-1) == 0) {
      require(is_float(rows.dtype()), "no integer is the median of nothing");
      return c.builder().scalar(kNaN, rows.dtype());
    }
    const Value numbers = count_numbers(rows);
    const Value middle = (numbers - 1) / 2;
    return pick(c, sorted_rows(rows),
                skips_nan ? middle : where(equal(numbers, rows.dim(-1)), middle, numbers));
  };
}

// The smallest of the most frequent values, and the last of its places.
Arg mode(const Call& c) {
  const Sorted rows = sorted_rows(rows_of(c));
  const Value positions = iota(c.builder(), rows.values.dim(-1));
  if (rows.values.numel() == 0) return pick(c, rows, c.builder().ints({0}));
  const Value previous =
      gather(rows.values, positions - cast(greater(positions, 0), DType::I64), -1);
  const Value starts = positions * cast(not_equal(rows.values, previous), DType::I64);
  const Value run = positions - c.aten("cummax", {starts, -1}).items()[0].tensor();
  return pick(c, rows, index_of_extreme(run, run.rank() - 1, true, true));
}

Value interpolate_rank(const Call& c, Value sorted, Value rank) {
  const auto at = [&](Value place) { return gather_elements(sorted, cast(place, DType::I64), -1); };
  const std::string& how = c["interpolation"].string();
  if (how == "nearest") return at(unary(Op::Round, rank));
  const Value below = at(floor(rank));
  const Value above = at(unary(Op::Ceil, rank));
  if (how == "lower") return below;
  if (how == "higher") return above;
  if (how == "midpoint") return c.call("lerp", {below, above, 0.5});
  require(how == "linear", "the interpolation is not one of PyTorch's");
  return c.call("lerp", {below, above, rank - floor(rank)});
}

Rule quantile(bool skips_nan) {
  return [skips_nan](const Call& c) -> Arg {
    const Value x = c.self();
    const Value rows = rows_of(c);
    const Value q = to_tensor(c.builder(), c["q"], x.dtype());
    const Value numbers = count_numbers(rows);
    Value rank = flatten(q) * maximum(cast(numbers, x.dtype()) - 1, 0);
    if (!skips_nan) rank = where(equal(numbers, rows.dim(-1)), rank, rows.dim(-1) - 1);
    const Value found = move_axis(interpolate_rank(c, sorted_rows(rows).values, rank), -1, 0);
    Dims shape = q.shape();
    const Value each = reduced_full(x, reduction_axes(c["dim"], x), c.flag("keepdim"), 0);
    shape.insert(shape.end(), each.shape().begin(), each.shape().end());
    return reshape(found, shape);
  };
}

Value search(const Call& c, Value sequence) {
  const DType dtype = result_type({sequence, c["self"]});
  if (c.has("sorter") && sequence.numel() != 0) {
    sequence = gather_elements(sequence, c.tensor("sorter"), -1);
  }
  const bool right = c.has("side") ? c["side"].string() == "right" : c.flag("right");
  const Value values = to_tensor(c.builder(), c["self"], dtype);
  const Value points = insertion_points(cast(sequence, dtype), values, right);
  return c.flag("out_int32") ? cast(points, DType::I32) : points;
}

}  // namespace

void add_sorting_rules(LoweringRules& rules) {
  rules.add({"sort.", "sort.stable"}, [](const Call& c) {
    const Sorted sorted = sorted_by(c, c.axis("dim", c.self()), c.flag("descending"));
    return Args{sorted.values, sorted.indices};
  });
  rules.add("argsort", [](const Call& c) {
    return sorted_by(c, c.axis("dim", c.self()), c.flag("descending")).indices;
  });
  rules.add("msort", [](const Call& c) { return sorted_by(c, 0, false).values; });
  rules.add("topk", top);
  rules.add("kthvalue", kth_value);
  rules.add("median", median(false));
  rules.add("nanmedian", median(true));
  rules.add("mode", mode);
  rules.add("quantile", quantile(false));
  rules.add("nanquantile", quantile(true));
  rules.add("searchsorted", [](const Call& c) { return search(c, c.tensor("sorted_sequence")); });
  rules.add("bucketize", [](const Call& c) { return search(c, c.tensor("boundaries")); });
}

}  // namespace opcast
