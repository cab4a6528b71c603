// Resize as Upsample, or as a weighted sum of gathers along one axis after another.
#include <cmath>

#include "formulas/marks.h"
#include "legalise/positions.h"
#include "legalise/rewrites.h"

namespace opcast {
namespace {

std::string mode_of(const Rejected& at) { return at.attributes().string_or("mode", "nearest"); }

std::string transform_of(const Rejected& at) {
  return at.attributes().string_or("coordinate_transformation_mode", "half_pixel");
}

// The forms that lowering emits.
bool is_understood(const Rejected& at) {
  const Attributes& given = at.attributes();
  if (given.has("axes") || given.has(kTorchFactors) || given.int_or("antialias", 0) != 0)
    return false;
  if (at.input(2) && !at.input(2).constant()) return false;
  if (given.int_or("exclude_outside", 0) != 0) return false;
  if (mode_of(at) != "nearest") {
    return transform_of(at) == "half_pixel" || transform_of(at) == "align_corners";
  }
  return transform_of(at) == "asymmetric" && given.string_or("nearest_mode", "") == "floor";
}

std::optional<double> fixed_scale(const Rejected& at, int64_t axis) {
  if (at.input(2) && at.input(2).numel() != 0) {
    return at.input(2).constant()->floats().at(static_cast<size_t>(axis));
  }
  const Dim& from = at.input(0).dim(axis);
  const Dim& to = at.node.output().dim(axis);
  if (from == to) return 1;
  const Dim factor = floor_div(to, from);
  if (factor.is_static() && factor * from == to) return static_cast<double>(factor.value());
  return std::nullopt;
}

Values as_upsample(const Rejected& at) {
  if (at.opset >= 10 || !is_understood(at) || mode_of(at) != "nearest") return {};
  const Value x = at.input(0);
  Floats scales;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const std::optional<double> scale = fixed_scale(at, axis);
    if (!scale || *scale < 1 || *scale != std::floor(*scale)) return {};
    scales.push_back(*scale);
  }
  const Value operand = at.b.constant(Tensor::from_floats(DType::F32, {x.rank()}, scales));
  return {emit(Op::Upsample, {x, operand}, {{"mode", "nearest"}}, at.type())};
}

// Where each output position falls in the input, in float32 as Resize computes it.
Value coordinates(const Rejected& at, int64_t axis) {
  const Dim& from = at.input(0).dim(axis);
  const Dim& to = at.node.output().dim(axis);
  const Value places = cast(iota(at.b, to), DType::F32);
  const auto number = [&](const Dim& size) { return Operand(size).like(places); };
  if (transform_of(at) == "align_corners") {
    return places * number(from - 1) / maximum(number(to - 1), 1);
  }
  const std::optional<double> fixed = fixed_scale(at, axis);
  const Value scale = fixed ? at.b.scalar(*fixed, DType::F32) : number(to) / number(from);
  return mode_of(at) == "nearest" ? places / scale : (places + 0.5) / scale - 0.5;
}

// The weights of the samples at -1, 0, 1 and 2, for a point at `t` between 0 and 1.
Values cubic_weights(Value t, double a) {
  const auto near = [&](Value d) { return (d * (a + 2) - (a + 3)) * d * d + 1; };
  const auto far = [&](Value d) { return (((d - 5) * d + 8) * d - 4) * a; };
  return {far(t + 1), near(t), near(1 - t), far(2 - t)};
}

Value resampled(const Rejected& at, Value x, int64_t axis) {
  const Value exact = coordinates(at, axis);
  const Value below = floor(exact);
  // Clamped while they are floats, since old opsets have no integer Min or Max.
  const auto sample = [&](int64_t offset) {
    const Value inside = minimum(unary(Op::Relu, below + offset), x.dim(axis) - 1);
    return take(x, cast(inside, DType::I64), axis);
  };
  if (mode_of(at) == "nearest") return sample(0);
  const Value t = unsqueeze(cast(exact - below, x.dtype()), axis_range(1, x.rank() - axis));
  if (mode_of(at) == "linear") return sample(0) * (1 - t) + sample(1) * t;
  const Values weights = cubic_weights(t, at.attributes().float_or("cubic_coeff_a", -0.75));
  Value sum = sample(-1) * weights[0];
  for (int64_t offset = 0; offset < 3; ++offset) {
    sum = sum + sample(offset) * weights[static_cast<size_t>(offset + 1)];
  }
  return sum;
}

Values resize_by_gathering(const Rejected& at) {
  if (!is_understood(at)) return {};
  Value x = at.input(0);
  for (int64_t axis = x.rank() - 1; axis >= 0; --axis) {
    if (fixed_scale(at, axis) != 1.0) x = resampled(at, x, axis);
  }
  return {x};
}

}  // namespace

void add_resizing_rewrites(LegalRewrites& rewrites) {
  rewrites.add(Op::Resize, Tier::Respell, as_upsample);
  rewrites.add(Op::Resize, Tier::Decompose, resize_by_gathering);
}

}  // namespace opcast
