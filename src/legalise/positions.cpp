#include "legalise/positions.h"

#include "builder/infer.h"
#include "legalise/ranges.h"
#include "legalise/rewrites.h"

namespace opcast {

Value take(Value x, Value positions, int64_t axis) {
  return emit(Op::Gather, {x, positions}, {{"axis", wrap_axis(axis, x.rank())}, {kGuarded, 1}});
}

Value as_positions(Value indices, const Dim& size) {
  const Value wide = cast(indices, DType::I64);
  if (value_range(indices).low >= 0) return wide;
  // A cast to float keeps the sign, and every opset compares floats.
  return wide + cast(less(cast(wide, DType::F32), 0), DType::I64) * size;
}

Value flat_offsets(Builder& b, const Dims& shape, const Dims& whole, int64_t skipped_axis) {
  Value offsets = b.integer(0);
  Dim stride = 1;
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    const Dim& size = shape[static_cast<size_t>(axis)];
    if (axis != skipped_axis && size != 1) {
      offsets = offsets + iota_along(b, size, 0, std::ssize(shape) - axis) * stride;
    }
    stride = stride * whole[static_cast<size_t>(axis)];
  }
  return offsets;
}

Rows as_rows(Value x, Value coordinates) {
  const int64_t count = coordinates.dim(-1).value();
  const Dims one_each(coordinates.shape().begin(), coordinates.shape().end() - 1);
  Value positions =
      count == 0 ? full(x.builder(), one_each, 0, DType::I64) : x.builder().integer(0);
  for (int64_t axis = 0; axis < count; ++axis) {
    const Value place = as_positions(select(coordinates, -1, axis), x.dim(axis));
    positions = axis == 0 ? place : positions * x.dim(axis) + place;
  }
  Dims shape = {product(Dims(x.shape().begin(), x.shape().begin() + count))};
  shape.insert(shape.end(), x.shape().begin() + count, x.shape().end());
  return {reshape(x, shape), positions};
}

Rows as_rows(Value x, Value indices, int64_t axis) {
  axis = wrap_axis(axis, x.rank());
  const Dim stride = product(Dims(x.shape().begin() + axis + 1, x.shape().end()));
  const Value across = flat_offsets(x.builder(), indices.shape(), x.shape(), axis);
  return {flatten(x), as_positions(indices, x.dim(axis)) * stride + across};
}

Dims elements_as_dims(Value list) {
  if (std::optional<Dims> known = known_elements(list)) return *known;
  const Value flat = flatten(list);
  Dims dims;
  for (int64_t i = 0; i < flat.dim(0).value(); ++i) {
    dims.push_back(list.builder().as_dim(select(flat, 0, i)));
  }
  return dims;
}

Value scan_by_doubling(const Rejected& at, Value start, const Dim& length,
                       const std::function<Value(Value partial, Value distance)>& step) {
  // Each unrolled step folds to index tables as long as the axis, so long scans go in a Loop.
  constexpr int64_t kLongestUnrolled = 1024;
  Builder& b = at.b;
  if (length.is_static() &&
      (length.value() <= kLongestUnrolled || !at.has(Op::Loop, start.dtype()))) {
    for (int64_t distance = 1; distance < length.value(); distance *= 2) {
      start = step(start, b.integer(distance));
    }
    return start;
  }
  const Value limit = b.size(length);
  const auto is_short = [&](Value distance) { return less(cast(distance - limit, DType::F32), 0); };
  const Value first = b.integer(1);
  return loop(b, {}, is_short(first), {start, first}, [&](Value, const Values& carried) {
    const Value next = carried[1] * 2;
    return LoopStep{{step(carried[0], carried[1]), next}, {}, is_short(next)};
  })[0];
}

}  // namespace opcast
