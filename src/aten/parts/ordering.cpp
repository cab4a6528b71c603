#include "aten/parts/ordering.h"

#include <algorithm>
#include <cmath>

#include "aten/parts/iterating.h"
#include "aten/parts/numerics.h"

namespace opcast {
namespace {

bool is_short_sorted_constant(Value sequence) {
  constexpr int64_t kLongest = 64;
  const Tensor* known = sequence.constant();
  if (known == nullptr || known->rank() != 1 || known->numel() > kLongest) return false;
  const Floats edges = known->floats();
  return std::is_sorted(edges.begin(), edges.end()) &&
         std::none_of(edges.begin(), edges.end(), [](double edge) { return std::isnan(edge); });
}

}  // namespace

Sorted sorted_along(Value x, int64_t axis, const Dim& count, bool descending, bool nan_is_largest) {
  Builder& b = x.builder();
  if (x.rank() == 0) return {x, b.integer(0)};
  axis = wrap_axis(axis, x.rank());
  if (x.numel() == 0 || count == 0) {
    const Value none = narrow(x, axis, 0, count);
    return {none, full(b, none.shape(), 0, DType::I64)};
  }
  if (!nan_is_largest || !is_float(x.dtype())) {
    const auto [values, indices] = top_k(ordered(x), count, axis, descending);
    return {cast(values, x.dtype()), indices};
  }
  const Value missing = is_nan(x);
  const Value by_value = top_k(where(missing, 0, x), x.dim(axis), axis, descending).second;
  const Value flags = gather_elements(cast(missing, DType::F32), by_value, axis);
  const Value indices =
      gather_elements(by_value, top_k(flags, count, axis, descending).second, axis);
  return {gather_elements(x, indices, axis), indices};
}

Sorted sorted_rows(Value x) { return sorted_along(x, -1, x.dim(-1), false, true); }

Value insertion_points(Value sequence, Value values, bool right) {
  Builder& b = values.builder();
  sequence = ordered(sequence);
  values = ordered(values);
  const Dim length = sequence.dim(-1);
  const Value zeros = full(b, values.shape(), 0, DType::I64);
  if (length == 0 || values.numel() == 0) return zeros;
  // No edge stops a NaN, so it goes past the end.
  const Op stops = right ? Op::Greater : Op::GreaterOrEqual;
  if (is_short_sorted_constant(sequence)) {
    const Value passed = logical_not(binary(stops, sequence, unsqueeze(values, {-1})));
    return reduce_sum(cast(passed, DType::I64), {-1});
  }

  const auto stops_at = [&](Value place) {
    const Value edge =
        sequence.rank() == 1 ? gather(sequence, place, 0) : gather_elements(sequence, place, -1);
    return binary(stops, edge, values);
  };

  // The point lies within `left` of `low`. Since `left` is the same for all, it is not computed.
  if (length.is_static()) {
    Value low = zeros;
    for (int64_t left = length.value(); left > 0; left /= 2) {
      const Value probe = low + (left - 1) / 2;
      low = where(stops_at(probe), low, low + (left + 1) / 2);
    }
    return low;
  }

  // Bisection of [low, high). An interval that is already empty stays as it is.
  const auto halve = [&](const Values& bounds) {
    const Value low = bounds[0];
    const Value high = bounds[1];
    const Value middle = (low + high) / 2;
    const Value probe = middle - cast(equal(middle, length), DType::I64);
    const Value onward = logical_and(logical_not(stops_at(probe)), less(low, high));
    return Values{where(onward, middle + 1, low), where(onward, high, middle)};
  };
  const Values bounds = {zeros, full(b, values.shape(), length, DType::I64)};
  return loop(b, Value(), greater(b.size(length), 0), bounds, [&](Value, const Values& now) {
    const Values next = halve(now);
    return LoopStep{next, {}, any_of(less(next[0], next[1]))};
  })[0];
}

}  // namespace opcast
