#include "aten/parts/reducing.h"

#include <algorithm>
#include <cmath>

#include "aten/parts/numerics.h"
#include "formulas/marks.h"

namespace opcast {

Ints reduction_axes(const Arg& dim, Value x) {
  Ints axes = dim.ints();
  for (int64_t& axis : axes) axis = wrap_axis(axis, x.rank());
  if (axes.empty() || x.rank() == 0) return axis_range(0, x.rank());
  std::sort(axes.begin(), axes.end());
  require(std::adjacent_find(axes.begin(), axes.end()) == axes.end(), "an axis is named twice");
  return axes;
}

Dim reduced_count(Value x, const Ints& axes) {
  Dim count = 1;
  for (const int64_t axis : axes) count = count * x.dim(axis);
  return count;
}

Value reduced_full(Value x, const Ints& axes, bool keep_dims, const Operand& fill) {
  Dims shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (std::find(axes.begin(), axes.end(), axis) == axes.end()) {
      shape.push_back(x.dim(axis));
    } else if (keep_dims) {
      shape.emplace_back(1);
    }
  }
  return full(x.builder(), shape, fill, x.dtype());
}

Value with_an_axis(Value x) { return x.rank() == 0 ? unsqueeze(x, {0}) : x; }

Value sum_over(Value x, const Ints& axes, bool keep_dims) {
  return x.numel() == 0 ? reduced_full(x, axes, keep_dims, 0) : reduce_sum(x, axes, keep_dims);
}

Value sum_all(Value x) { return sum_over(x, axis_range(0, x.rank())); }

Value mean_over(Value x, const Ints& axes, bool keep_dims) {
  if (x.numel() == 0) return reduced_full(x, axes, keep_dims, kNaN);
  // ONNX leaves the mean of nothing undefined, and a size that comes from the data may well be 0.
  const Dim count = reduced_count(x, axes);
  const Dims symbols = count.symbols();
  const bool from_data = std::any_of(symbols.begin(), symbols.end(), is_anonymous);
  if (from_data && !known_lt(0, count)) return reduce_sum(x, axes, keep_dims) / count;
  return reduce_mean(x, axes, keep_dims);
}

Value log_sum_exp(Value x, const Ints& axes, bool keep_dims) {
  if (x.numel() == 0) return reduced_full(x, axes, keep_dims, -kInfinity);
  if (axes.empty()) return x;
  // ONNX defines ReduceLogSumExp without the shift that keeps the exponentials from overflowing.
  const double highest = highest_float(x.dtype());
  const Value peak = clamp(reduce_max(x, axes, true), -highest, highest);
  const Value result = log(reduce_sum(exp(x - peak), axes, true)) + peak;
  return keep_dims ? result : squeeze(result, axes);
}

Value vector_norm(Value x, double order, const Ints& axes, bool keep_dims) {
  if (x.numel() == 0) return reduced_full(x, axes, keep_dims, order < 0 ? kInfinity : 0);
  if (order == 0) return reduce_sum(cast(not_equal(x, 0), x.dtype()), axes, keep_dims);
  if (axes.empty()) return abs(x);
  if (order == 1) return reduce(Op::ReduceL1, x, axes, keep_dims);
  if (order == 2) return reduce(Op::ReduceL2, x, axes, keep_dims);
  if (std::isinf(order)) return extreme_over(abs(x), axes, order > 0, keep_dims);
  return pow(reduce_sum(pow(abs(x), order), axes, keep_dims), 1 / order);
}

Value extreme_over(Value x, const Ints& axes, bool largest, bool keep_dims) {
  if (axes.empty()) return x;
  Attributes attributes = {{"keepdims", keep_dims}};
  if (is_float(x.dtype())) attributes.set(kKeepsNaN, 1);
  return emit(largest ? Op::ReduceMax : Op::ReduceMin, {x, x.builder().ints(axes)}, attributes);
}

Value index_of_extreme(Value x, int64_t axis, bool largest, bool keep_dims, bool nan_wins) {
  if (x.rank() == 0) return x.builder().integer(0);
  if (x.numel() == 0) return reduced_full(cast(x, DType::I64), {axis}, keep_dims, 0);
  Attributes attributes = {{"axis", axis}, {"keepdims", keep_dims}};
  if (nan_wins && is_float(x.dtype())) attributes.set(kKeepsNaN, 1);
  return emit(largest ? Op::ArgMax : Op::ArgMin, {ordered(x)}, attributes);
}

Values scan(const Values& parts, int64_t axis, const Combine& combine) {
  Builder& b = parts.front().builder();
  if (parts.front().rank() == 0 || parts.front().numel() == 0) return parts;
  const Dim length = parts.front().dim(axis);
  if (length.is_static()) {
    Values current = parts;
    for (int64_t reach = 1; reach < length.value(); reach *= 2) {
      Values earlier;
      Values later;
      for (const Value part : current) {
        earlier.push_back(narrow(part, axis, 0, length - reach));
        later.push_back(narrow(part, axis, reach, length - reach));
      }
      const Values combined = combine(earlier, later);
      for (size_t i = 0; i < current.size(); ++i) {
        current[i] = concat({narrow(current[i], axis, 0, reach), combined[i]}, axis);
      }
    }
    return current;
  }

  // The same doubling in a loop, whose last carried value is the reach.
  const Value position = iota(b, length);
  Dims along(static_cast<size_t>(parts.front().rank()), Dim(1));
  along[static_cast<size_t>(axis)] = length;
  Values carried = parts;
  carried.push_back(b.integer(1));
  const auto step = [&](Value, const Values& state) {
    const Value reach = state.back();
    const Values later(state.begin(), state.end() - 1);
    const Value inside = greater_equal(position, reach);
    const Value source = (position - reach) * cast(inside, DType::I64);
    Values earlier;
    for (const Value part : later) earlier.push_back(gather(part, source, axis));
    Values next = combine(earlier, later);
    for (size_t i = 0; i < next.size(); ++i) {
      next[i] = where(reshape(inside, along), next[i], later[i]);
    }
    next.push_back(reach * 2);
    return LoopStep{next, {}, less(reach * 2, length)};
  };
  Values results = loop(b, Value(), greater(b.size(length), 1), carried, step);
  results.pop_back();
  return results;
}

}  // namespace opcast
