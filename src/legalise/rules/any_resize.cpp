// Resize with any of its options, and with scales or sizes that are known only at run time.
#include "formulas/marks.h"
#include "formulas/numerics.h"
#include "legalise/positions.h"
#include "legalise/rewrites.h"

namespace opcast {
namespace {

// One axis that is resized. The numbers are float32 scalars, as runtimes compute them.
struct Stretch {
  int64_t axis;
  Dim from, to;
  Value scale;
};

Value number(Builder& b, const Dim& size) { return Operand(size).as(b, DType::F32); }
Dim whole(Value x) { return x.builder().as_dim(cast(x, DType::I64), {0, Interval::kMax}); }

std::string mapping_of(const Rejected& at) {
  return at.attributes().string_or("coordinate_transformation_mode", "half_pixel");
}

std::vector<Stretch> stretches_of(const Rejected& at) {
  const Value x = at.input(0);
  const Dims sizes = at.input(3) ? elements_as_dims(at.input(3)) : Dims();
  std::vector<Stretch> all;
  for (const int64_t axis : at.attributes().ints_or("axes", axis_range(0, x.rank()))) {
    const Dim& from = x.dim(axis);
    const int64_t i = std::ssize(all);
    if (at.input(3)) {
      all.push_back({axis, from, sizes.at(i),
                     sizes.at(i) == from ? number(at.b, 1) : number(at.b, sizes[i]) / from});
      continue;
    }
    const Value scale = select(at.input(2), 0, i);
    const Dim& typed = at.node.output().dim(axis);
    const bool is_known = at.input(2).constant() != nullptr && !is_anonymous(typed);
    all.push_back({axis, from, is_known ? typed : whole(scale * from), scale});
  }
  const std::string policy = at.attributes().string_or("keep_aspect_ratio_policy", "stretch");
  if (policy == "stretch" || all.empty()) return all;
  Value common = all.front().scale;
  for (const Stretch& each : all)
    common = binary(policy == "not_larger" ? Op::Min : Op::Max, common, each.scale);
  for (Stretch& each : all) each = {each.axis, each.from, whole(common * each.from + 0.5), common};
  return all;
}

// Where each position of the result falls in the input.
Value coordinates(const Rejected& at, const Stretch& s, int64_t index, int64_t count) {
  const std::string mapping = mapping_of(at);
  const Value places = cast(iota(at.b, s.to), DType::F32);
  const Value steps = maximum(number(at.b, s.to - 1), 1);
  if (mapping == "asymmetric") return places / s.scale;
  if (mapping == "tf_half_pixel_for_nn") return (places + 0.5) / s.scale;
  if (mapping == "align_corners") return places * (s.from - 1) / steps;
  const Value is_several = greater(number(at.b, s.to), 1);
  if (mapping == "tf_crop_and_resize") {
    require(static_cast<bool>(at.input(1)), "it has no region to crop");
    const Value start = cast(select(at.input(1), 0, index), DType::F32);
    const Value end = cast(select(at.input(1), 0, index + count), DType::F32);
    return where(is_several, start * (s.from - 1) + places * (end - start) * (s.from - 1) / steps,
                 (start + end) * 0.5 * (s.from - 1));
  }
  const Value centred = (places + 0.5) / s.scale - 0.5;
  if (mapping == "pytorch_half_pixel") return where(is_several, centred, 0);
  if (mapping == "half_pixel_symmetric")
    return centred + (1.0 - number(at.b, s.to) / (s.scale * s.from)) * (number(at.b, s.from) / 2);
  require(mapping == "half_pixel", "its mapping of coordinates is unknown");
  return centred;
}

// They are clamped as floats, since old opsets have no integer Min or Max.
Value sampled(Value x, Value places, const Stretch& s) {
  return take(x, cast(minimum(unary(Op::Relu, places), s.from - 1), DType::I64), s.axis);
}

Value nearest(const Rejected& at, Value exact) {
  const std::string rounding = at.attributes().string_or("nearest_mode", "round_prefer_floor");
  if (rounding == "floor") return floor(exact);
  if (rounding == "ceil") return unary(Op::Ceil, exact);
  return rounding == "round_prefer_ceil" ? floor(exact + 0.5) : unary(Op::Ceil, exact - 0.5);
}

Value cubic_kernel(Value distance, double a) {
  const Value near = (distance * (a + 2) - (a + 3)) * distance * distance + 1;
  const Value far = (((distance - 5) * distance + 8) * distance - 4) * a;
  return where(less(distance, 1), near, where(less(distance, 2), far, 0));
}

// Each result is a weighted sum of taps. Antialiasing widens the kernel where the axis shrinks.
Value filtered(const Rejected& at, Value x, Value exact, const Stretch& s) {
  const Attributes& given = at.attributes();
  const bool is_cubic = given.string_or("mode", "") == "cubic";
  const bool antialiases = given.int_or("antialias", 0) != 0;
  const bool excludes = given.int_or("exclude_outside", 0) != 0;
  const Value squeeze = antialiases ? minimum(s.scale, 1) : number(at.b, 1);
  const Dim reach = whole(unary(Op::Ceil, (is_cubic ? 2.0 : 1.0) / squeeze));
  const Value centres = unsqueeze(exact, {1});
  const Value taps = floor(centres) + cast(iota(at.b, reach * 2) - (reach - 1), DType::F32);
  const Value distance = abs(taps - centres) * squeeze;
  Value weights = is_cubic ? cubic_kernel(distance, given.float_or("cubic_coeff_a", -0.75))
                           : unary(Op::Relu, 1.0 - distance);
  if (excludes) weights = where(logical_and(greater(taps, -1), less(taps, s.from)), weights, 0);
  if (excludes || antialiases) weights = weights / reduce_sum(weights, {1}, true);
  weights = unsqueeze(cast(weights, x.dtype()), axis_range(2, x.rank() - s.axis + 1));
  return reduce_sum(sampled(x, taps, s) * weights, {s.axis + 1});
}

Values resize_axis_by_axis(const Rejected& at) {
  const bool is_nearest = at.attributes().string_or("mode", "nearest") == "nearest";
  const bool crops = mapping_of(at) == "tf_crop_and_resize";
  Value x = at.input(0);
  if (at.attributes().has(kTorchFactors) || (!is_nearest && !is_float(x.dtype()))) return {};
  const std::vector<Stretch> all = stretches_of(at);
  Value outside;
  for (int64_t i = 0; i < std::ssize(all); ++i) {
    const Stretch& s = all[i];
    if (!crops && constant_number(s.scale) == 1) continue;
    const Value exact = coordinates(at, s, i, std::ssize(all));
    x = is_nearest ? sampled(x, nearest(at, exact), s) : filtered(at, x, exact, s);
    if (!crops) continue;
    const Value beyond = unsqueeze(logical_or(less(exact, 0), greater(exact, s.from - 1)),
                                   axis_range(1, x.rank() - s.axis));
    outside = outside ? logical_or(outside, beyond) : beyond;
  }
  return {outside ? where(outside, at.attributes().float_or("extrapolation_value", 0), x) : x};
}

// Upsample is the Resize of opsets 7 to 9, and maps coordinates from the corner.
Values enlarge_by_upsample(const Rejected& at) {
  constexpr int kResizeOpset = 10;
  const Attributes& given = at.attributes();
  const std::string mode = given.string_or("mode", "nearest");
  const Tensor* scales = at.input(2) ? at.input(2).constant() : nullptr;
  if (at.opset >= kResizeOpset || scales == nullptr || mapping_of(at) != "asymmetric" ||
      given.has(kTorchFactors))
    return {};
  if (mode != "linear" && (mode != "nearest" || given.string_or("nearest_mode", "") != "floor"))
    return {};
  const Floats factors = scales->floats();
  const bool is_image = factors.size() == 4 && factors[0] == 1 && factors[1] == 1;
  if (!is_image || factors[2] < 1 || factors[3] < 1) return {};
  return {emit(Op::Upsample, {at.input(0), at.input(2)}, {{"mode", mode}}, at.type())};
}

}  // namespace

void add_any_resize_rewrites(LegalRewrites& rewrites) {
  rewrites.add(Op::Resize, Tier::Decompose, enlarge_by_upsample);
  rewrites.add(Op::Resize, Tier::Detour, resize_axis_by_axis);
}

}  // namespace opcast
