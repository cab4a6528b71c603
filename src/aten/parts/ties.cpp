#include "aten/parts/ties.h"

#include <functional>

#include "aten/parts/iterating.h"
#include "aten/parts/numerics.h"
#include "aten/parts/ordering.h"

namespace opcast {
namespace {

// libstdc++ finishes runs of up to these lengths by an insertion sort, which is stable.
constexpr int64_t kShortForSort = 16;
constexpr int64_t kShortForSelect = 3;
// From this many elements for each result on, topk uses a heap.
constexpr int64_t kHeapRatio = 64;

// All runs of all rows are split at once. Each element knows a run [first, end).
struct Runs {
  Value order, first, end;
};

Value at(Value rows, Value places) { return gather_elements(rows, places, -1); }
Value as_count(Value mask) { return cast(mask, DType::I64); }
Value places_in(Value rows) { return iota(rows.builder(), rows.dim(-1)); }

// Where the n-th marked element of its row lies, counting from 1; anywhere if there is none.
Value nth_marked(Value marks, Value n) {
  // The keys are distinct, since not every runtime's TopK is stable.
  const Value keys = as_count(marks) * marks.dim(-1) - places_in(marks);
  const Value places = top_k(keys, marks.dim(-1), -1).second;
  return at(places, clamp(n - 1, 0, marks.dim(-1) - 1));
}

Value swapped(Value order, Value a, Value b, Value when) {
  const Value place = places_in(order);
  return at(order, where(when, where(equal(place, a), b, where(equal(place, b), a, place)), place));
}

struct Partition {
  Value order;
  Value cut;  // where the scan from the left stops last
};

// Hoare's partition around each run's first element, over the places from `start` up to the run's
// end, of which the scan from the right skips `spare`. The i-th element from the left that is not
// below the pivot changes places with the i-th from the right that is not above it.
Partition partition(Value rows, const Runs& runs, Value active, Value start, int64_t spare) {
  const Value keys = at(rows, runs.order);
  const Value pivot = at(keys, runs.first);
  const Value place = places_in(rows);
  const auto scanned = [&](Value end) {
    return logical_and(active, logical_and(greater_equal(place, start), less(place, end)));
  };
  const Value high = logical_and(scanned(runs.end), logical_not(less(keys, pivot)));
  const Value low = logical_and(scanned(runs.end - spare), logical_not(greater(keys, pivot)));
  const Value highs = cumsum(as_count(high), -1);
  const Value lows = cumsum(as_count(low), -1);
  const Value highs_to_here = highs - at(highs, runs.first);
  const Value lows_after = at(lows, runs.end - 1) - lows;
  const Value goes_right = logical_and(high, greater_equal(lows_after, highs_to_here));
  const Value goes_left = logical_and(low, greater(highs_to_here - as_count(high), lows_after));
  const Value source =
      where(goes_right, nth_marked(low, lows + lows_after - highs_to_here + 1),
            where(goes_left, nth_marked(high, highs - highs_to_here + lows_after + 1), place));
  const Value stops = logical_or(goes_left, logical_and(high, logical_not(goes_right)));
  return {at(runs.order, source),
          nth_marked(stops, at(cumsum(as_count(stops), -1), runs.first) + 1)};
}

// libstdc++'s step, whose pivot is the median of the second, middle and last elements.
Runs split_in_two(Value rows, Runs runs, Value active) {
  const Value keys = at(rows, runs.order);
  const Value a = runs.first + as_count(active);
  const Value b = (runs.first + runs.end) / 2;
  const Value c = runs.end - 1;
  const auto before = [&](Value p, Value q) { return less(at(keys, p), at(keys, q)); };
  const Value median = where(before(a, b), where(before(b, c), b, where(before(a, c), c, a)),
                             where(before(a, c), a, where(before(b, c), c, b)));
  runs.order = swapped(runs.order, runs.first, median, active);
  const auto [order, cut] = partition(rows, runs, active, a, 0);
  const Value is_left = less(places_in(rows), cut);
  return {order, where(logical_and(active, logical_not(is_left)), cut, runs.first),
          where(logical_and(active, is_left), cut, runs.end)};
}

// Sedgewick's step towards `place`. Every element of a row knows the row's one run.
Runs narrow_down(Value rows, Runs runs, Value active, const Dim& place) {
  const Value first = runs.first;
  const Value second = first + as_count(active);
  const Value last = runs.end - 1;
  const Value splits = greater(last, second);
  const auto put_in_order = [&](Value a, Value b, Value when) {
    const Value keys = at(rows, runs.order);
    runs.order = swapped(runs.order, a, b, logical_and(when, greater(at(keys, a), at(keys, b))));
  };
  runs.order = swapped(runs.order, (first + last) / 2, second, splits);
  put_in_order(second, last, splits);
  put_in_order(first, last, active);
  put_in_order(second, first, splits);
  const auto [order, found] = partition(rows, runs, splits, second + 1, 1);
  const Value cut = where(splits, found, first + 1);
  const Value pivot = cut - 1;
  // The two scans can meet on an element that equals the pivot, and both then pass it.
  const Value met = at(order, minimum(cut, last));
  const Value is_passed =
      logical_and(logical_and(less(cut, last), equal(met, at(runs.order, minimum(cut, last)))),
                  equal(at(rows, met), at(rows, at(order, first))));
  const Value onward = cut + as_count(is_passed);
  const Value goes_right = logical_and(splits, less_equal(onward, place));
  const Value goes_left = logical_and(splits, greater(pivot, place));
  return {swapped(order, first, pivot, splits), where(goes_right, onward, first),
          where(goes_right, runs.end, where(goes_left, pivot, first + 1))};
}

// Takes steps from one run of the whole row until no run is active.
Value reordered(Value rows, const std::function<Value(const Runs&)>& is_active,
                const std::function<Runs(Value, const Runs&, Value)>& take_step) {
  const Value order = expand(places_in(rows), rows.shape());
  const Runs start = {order, full_like(order, 0), full_like(order, rows.dim(-1))};
  const auto step = [&](Value, const Values& now) {
    const Runs runs = {now[0], now[1], now[2]};
    const Runs next = take_step(rows, runs, is_active(runs));
    return LoopStep{{next.order, next.first, next.end}, {}, any_of(is_active(next))};
  };
  return loop(rows.builder(), rows.builder().size(rows.dim(-1)), any_of(is_active(start)),
              {start.order, start.first, start.end}, step)[0];
}

Value longer_than(const Runs& runs, int64_t length) {
  return greater(runs.end - runs.first, length);
}

Value stably_sorted(Value rows, Value order) {
  return at(order, sorted_rows(at(rows, order)).indices);
}

Value with_nan_last(Value rows) {
  return is_float(rows.dtype()) ? where(is_nan(rows), kInfinity, widened(rows)) : ordered(rows);
}

bool has_ties_to_break(Value rows) {
  return is_integer_or_bool(rows.dtype()) && rows.numel() != 0 && rows.dim(-1) != 1;
}

}  // namespace

Value mode_order(Value rows) {
  rows = ordered(rows);
  if (known_le(rows.dim(-1), kShortForSort) || rows.numel() == 0) return sorted_rows(rows).indices;
  const auto is_long = [](const Runs& runs) { return longer_than(runs, kShortForSort); };
  return stably_sorted(rows, reordered(with_nan_last(rows), is_long, split_in_two));
}

Value topk_order(Value rows, const Dim& count, bool largest) {
  if (!has_ties_to_break(rows) || count == 0 || known_le(count * kHeapRatio, rows.dim(-1)) ||
      known_lt(kShortForSort + 1, count) || known_le(rows.dim(-1), kShortForSelect))
    return {};
  const Value keys = largest ? binary(Op::Sub, -1, cast(rows, DType::I64)) : ordered(rows);
  const auto holds_last = [&](const Runs& runs) {
    return logical_and(longer_than(runs, kShortForSelect),
                       logical_and(less(runs.first, count), greater_equal(runs.end, count)));
  };
  return narrow(stably_sorted(keys, reordered(keys, holds_last, split_in_two)), -1, 0, count);
}

Value kthvalue_order(Value rows, const Dim& place) {
  if (!has_ties_to_break(rows) && !(is_half(rows.dtype()) && rows.numel() != 0)) return {};
  return reordered(
      with_nan_last(rows), [](const Runs& runs) { return longer_than(runs, 1); },
      [&](Value keys, const Runs& runs, Value active) {
        return narrow_down(keys, runs, active, place);
      });
}

}  // namespace opcast
