#include "aten/parts/indexing.h"

#include "aten/promotion.h"

namespace opcast {

Values nonzero_coordinates(Value mask) {
  const Value table = emit(Op::NonZero, {cast(at_least_vector(mask), DType::Bool)});
  Values coordinates;
  for (int64_t axis = 0; axis < table.dim(0).value(); ++axis) {
    coordinates.push_back(select(table, 0, axis));
  }
  return coordinates;
}

Value wrapped(Value indices, const Dim& size) {
  indices = cast(indices, DType::I64);
  return where(less(indices, 0), indices + size, indices);
}

Value at_least_vector(Value x) { return x.rank() == 0 ? unsqueeze(x, {0}) : x; }

Value spread_along(Value index, int64_t axis, const Dims& shape) {
  return expand(unsqueeze(index, axis_range(1, std::ssize(shape) - axis)), shape);
}

Value scatter_combined(Value x, Value indices, Value updates, int64_t axis,
                       const std::string& reduction) {
  if (indices.numel() == 0) return x;
  if (reduction == "none") return scatter_elements(x, indices, updates, axis);
  const DType wide = x.dtype() == DType::Bool ? DType::I32 : compute_type(x.dtype());
  return cast(scatter_elements(cast(x, wide), indices, cast(updates, wide), axis, reduction),
              x.dtype());
}

}  // namespace opcast
