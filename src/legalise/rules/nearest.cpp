// Nearest resizing that reads the same elements as PyTorch. PyTorch multiplies each position by a
// rounded step where Resize divides by a rounded scale, and at some sizes they pick neighbours.
#include "formulas/marks.h"
#include "formulas/resampling.h"
#include "legalise/legality.h"
#include "legalise/positions.h"

namespace opcast {
namespace {

// For each spatial axis, the elements to read. Null for an axis that stays as it is.
Values positions_to_read(const Rejected& at) {
  const bool centred = at.attributes().string_or("nearest_mode", "") != "floor";
  Resampling how{.filter = centred ? Filter::NearestExact : Filter::Nearest};
  for (const double factor : at.attributes().at(kTorchFactors).as_floats()) {
    const int64_t axis = 2 + std::ssize(how.axes);
    how.axes.push_back({at.input(0).dim(axis), at.node.output().dim(axis),
                        factor > 0 ? std::optional(factor) : std::nullopt});
  }
  Values positions;
  for (const Resampling::Axis& axis : how.axes)
    positions.push_back(axis.stays() ? Value() : nearest_positions(at.b, how, axis));
  return positions;
}

Value plain_resize(const Rejected& at, Value x, const Dims& shape) {
  Attributes attributes = at.attributes();
  attributes.erase(kTorchFactors);
  return emit(Op::Resize, {x, Value(), Value(), at.b.sizes(shape)}, attributes, {x.dtype(), shape});
}

// The runtime is asked, by resizing the numbers of the elements, so its rounding need not be known.
Value resize_reads_others(const Rejected& at, const Values& positions) {
  Values gaps;
  for (int64_t i = 0; i < std::ssize(positions); ++i) {
    if (!positions[i]) continue;
    const Value numbers = cast(iota(at.b, at.input(0).dim(i + 2)), DType::I32);
    gaps.push_back(plain_resize(at, numbers, positions[i].shape()) -
                   cast(positions[i], DType::I32));
  }
  return cast(reduce(Op::ReduceL1, cast(concat(gaps, 0), DType::F32), {0}), DType::Bool);
}

Value gathered(const Rejected& at, const Values& positions, bool avoid_inner_gather) {
  Value x = at.input(0);
  for (int64_t axis = x.rank() - 1; axis >= 2; --axis) {
    const Value along = positions[axis - 2];
    if (!along) continue;
    if (avoid_inner_gather && axis == x.rank() - 1) {
      Dims shape = x.shape();
      shape.back() = along.dim(0);
      x = gather_elements(x, expand(cast(along, DType::I32), shape), axis);
    } else {
      x = take(x, along, axis);
    }
  }
  return x;
}

Values resize_where_it_agrees(const Rejected& at) {
  const DType dtype = at.type().dtype;
  if (!at.attributes().has(kTorchFactors) || !at.legality.target().slow_inner_gather) return {};
  if (!at.has(Op::GatherElements, dtype)) return {};
  const Values positions = positions_to_read(at);
  if (!positions.back()) return {};
  if (!at.has(Op::Resize, dtype)) return {gathered(at, positions, true)};
  return if_else(
      resize_reads_others(at, positions), [&] { return Values{gathered(at, positions, true)}; },
      [&] { return Values{plain_resize(at, at.input(0), at.type().shape)}; });
}

Values gather_each_axis(const Rejected& at) {
  if (!at.attributes().has(kTorchFactors)) return {};
  return {gathered(at, positions_to_read(at), false)};
}

}  // namespace

void add_nearest_rewrites(LegalRewrites& rewrites) {
  rewrites.add(Op::Resize, Tier::Respell, resize_where_it_agrees);
  rewrites.add(Op::Resize, Tier::Respell, gather_each_axis);
}

}  // namespace opcast
