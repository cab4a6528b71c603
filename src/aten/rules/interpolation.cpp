// F.interpolate. It becomes Resize wherever that reads the same samples as PyTorch.
#include <algorithm>
#include <cmath>
#include <optional>
#include <string>

#include "aten/parts/spatial.h"
#include "formulas/marks.h"
#include "formulas/resampling.h"

namespace opcast {
namespace {

using Axis = Resampling::Axis;

// A multiple of this is exact in float32, and so is its product with any size of an image.
constexpr int64_t kDenominator = 64;

bool is_short_fraction(double factor) {
  return factor <= 1024 && factor * kDenominator == std::floor(factor * kDenominator);
}

// floor(size * factor), in float64 as PyTorch has it.
Dim scaled_size(Builder& b, const Dim& size, const Arg& factor) {
  if (factor.is_constant_number()) {
    const double number = factor.number();
    require(number > 0 && number < 1e9, "a scale factor must be positive");
    if (size.is_static()) return static_cast<int64_t>(static_cast<double>(size.value()) * number);
    if (is_short_fraction(number)) {
      return floor_div(size * static_cast<int64_t>(number * kDenominator), kDenominator);
    }
  }
  const Value scaled = cast(b.size(size), DType::F64) * to_tensor(b, factor, DType::F64);
  return b.as_dim(cast(scaled, DType::I64), {1, Interval::kMax});
}

// `to / from`, if it is the same short fraction at every size.
std::optional<double> exact_ratio(const Axis& axis) {
  if (axis.from == 0) return std::nullopt;
  if (axis.from == axis.to) return 1.0;
  const Dim numerator = floor_div(axis.to * kDenominator, axis.from);
  if (!numerator.is_static() || !(numerator * axis.from == axis.to * kDenominator)) {
    return std::nullopt;
  }
  const double ratio = static_cast<double>(numerator.value()) / kDenominator;
  return is_short_fraction(ratio) ? std::optional(ratio) : std::nullopt;
}

// Whether the samples are placed by the ratio of the sizes.
bool follows_sizes(const Axis& axis) {
  if (!axis.factor || exact_ratio(axis) == axis.factor) return true;
  return axis.from.is_static() && axis.to.is_static() &&
         static_cast<double>(axis.from.value()) * *axis.factor ==
             static_cast<double>(axis.to.value());
}

// PyTorch multiplies by a rounded reciprocal where Resize divides, which can move a sample over
// the edge of an element. These are the cases in which it does not.
bool nearest_agrees(const Axis& axis, Filter filter) {
  if (!follows_sizes(axis)) return false;
  if (const auto ratio = exact_ratio(axis); ratio && *ratio > 0) {
    constexpr double kFirstInexactReciprocal = 41;
    if (*ratio == std::floor(*ratio) && *ratio < kFirstInexactReciprocal) return true;
    if (filter == Filter::Nearest && 1 / *ratio == std::floor(1 / *ratio)) return true;
  }
  if (filter != Filter::Nearest || !axis.from.is_static() || !axis.to.is_static()) return false;
  constexpr int64_t kLongestChecked = 1 << 16;
  const int64_t from = axis.from.value();
  const int64_t to = axis.to.value();
  if (to > kLongestChecked || from > kLongestChecked) return false;
  const float step = static_cast<float>(from) / static_cast<float>(to);
  const float scale = static_cast<float>(to) / static_cast<float>(from);
  for (int64_t i = 0; i < to; ++i) {
    const auto exact = i * from / to;
    const auto index = static_cast<float>(i);
    if (static_cast<int64_t>(index * step) != exact) return false;
    if (static_cast<int64_t>(index / scale) != exact) return false;
  }
  return true;
}

// The `scales` operand that gives this axis both its size and its samples, if there is one.
std::optional<double> resize_scale(const Axis& axis, const Resampling& how) {
  if (how.align_corners || follows_sizes(axis)) return exact_ratio(axis);
  const double factor = *axis.factor;
  // An axis that keeps its size is copied, by PyTorch or by a runtime, but not always by both.
  if (factor > 1 && !known_different(axis.from, axis.to) && factor < 1.5) return std::nullopt;
  if (!axis.from.is_static() || !axis.to.is_static()) {
    const auto numerator = static_cast<int64_t>(std::min(factor, 1024.0) * kDenominator);
    const bool fits = axis.to == floor_div(axis.from * numerator, kDenominator);
    return fits && is_short_fraction(factor) ? axis.factor : std::nullopt;
  }
  // The product must be safely above the size, however a runtime rounds it.
  const double excess =
      static_cast<double>(axis.from.value()) * factor - static_cast<double>(axis.to.value());
  return excess > 0.01 && excess < 0.99 && !(axis.from == axis.to) ? axis.factor : std::nullopt;
}

Attributes resize_attributes(const Resampling& how) {
  if (how.copies()) {
    return {{"mode", "nearest"},
            {"coordinate_transformation_mode", "asymmetric"},
            {"nearest_mode", "floor"}};
  }
  return {{"mode", how.filter == Filter::Linear ? "linear" : "cubic"},
          {"coordinate_transformation_mode", how.align_corners ? "align_corners" : "half_pixel"}};
}

// Null if Resize cannot do it.
Value try_resize(Value x, const Resampling& how) {
  Builder& b = x.builder();
  const bool copies = how.copies();
  // Resize finds its coordinates in float32.
  if (how.antialias || (!copies && compute_type(x.dtype()) != DType::F32)) return {};
  Type type{x.dtype(), {x.dim(0), x.dim(1)}};
  Floats scales{1, 1};
  bool by_sizes = true;
  for (const Axis& axis : how.axes) {
    if (copies && !nearest_agrees(axis, how.filter)) return {};
    type.shape.push_back(axis.to);
    if (const auto scale = resize_scale(axis, how)) scales.push_back(*scale);
    by_sizes &= how.align_corners || follows_sizes(axis);
  }
  Values operands{x, Value()};
  if (std::ssize(scales) == x.rank()) {
    if (scales == Floats(x.rank(), 1.0)) return x;
    operands.push_back(b.constant(Tensor::from_floats(DType::F32, {x.rank()}, scales)));
  } else if (by_sizes) {
    operands.insert(operands.end(), {Value(), b.sizes(type.shape)});
  } else {
    return {};
  }
  return emit(Op::Resize, operands, resize_attributes(how), type);
}

// Whether Resize reads PyTorch's elements depends on the sizes, so the legaliser has to choose how
// the target gets them fastest.
Value marked_nearest_resize(Value x, const Dims& shape, const Resampling& how) {
  Attributes attributes = resize_attributes(how);
  if (how.filter == Filter::NearestExact) {
    attributes.set("coordinate_transformation_mode", "half_pixel");
    attributes.set("nearest_mode", "round_prefer_ceil");
  }
  Floats factors;
  for (const Axis& axis : how.axes) factors.push_back(axis.factor.value_or(0));
  attributes.set(kTorchFactors, factors);
  return emit(Op::Resize, {x, Value(), Value(), x.builder().sizes(shape)}, attributes,
              {x.dtype(), shape});
}

Args for_each_axis(const Arg& argument, int64_t rank) {
  if (!argument.is_list()) return Args(rank, argument);
  require(std::ssize(argument.items()) == rank,
          "expected one size or factor for each spatial axis");
  return argument.items();
}

// A missing size comes from its factor.
std::vector<Axis> axes_of(Value x, const Arg& sizes, const Arg& factors,
                          bool factors_place_samples) {
  require(x.rank() >= 3, "the input needs batch, channel and spatial axes");
  const int64_t rank = x.rank() - 2;
  const Args size_of = for_each_axis(sizes, rank);
  const Args factor_of = for_each_axis(factors, rank);
  std::vector<Axis> axes;
  for (int64_t i = 0; i < rank; ++i) {
    const Dim& from = x.dim(i + 2);
    const Arg& factor = factor_of[i];
    Axis axis{
        from, size_of[i].is_none() ? scaled_size(x.builder(), from, factor) : size_of[i].dim(), {}};
    require(!known_le(axis.to, 0) && !(from == 0), "spatial sizes must be positive");
    if (factors_place_samples && !factor.is_none() && factor.number() > 0)
      axis.factor = factor.number();
    axes.push_back(axis);
  }
  return axes;
}

Value interpolate(Value x, const Resampling& how) {
  Dims shape{x.dim(0), x.dim(1)};
  for (const Axis& axis : how.axes) shape.push_back(axis.to);
  if (x.numel() == 0) return full(x.builder(), shape, 0, x.dtype());
  if (const Value resized = try_resize(x, how)) return resized;
  const auto is_dynamic = [](const Axis& axis) { return !is_static({axis.from, axis.to}); };
  if (how.copies() && std::ranges::any_of(how.axes, is_dynamic))
    return marked_nearest_resize(x, shape, how);
  return resample(x, how);
}

// The overloads spell the factors as one list, or as one argument for each axis.
Arg factors_of(const Call& c) {
  if (c.schema().overload == "vec") return c["scale_factors"];
  Args factors;
  for (size_t i = 0; i < c.arguments().size(); ++i) {
    if (c.schema().parameters[i].name.starts_with("scales")) factors.push_back(c.at(i));
  }
  return factors;
}

Rule upsample(Filter filter, bool antialias = false) {
  return [=](const Call& c) -> Arg {
    const bool corners = c.flag("align_corners");
    return interpolate(c.self(), {axes_of(c.self(), c["output_size"], factors_of(c), !corners),
                                  filter, corners, antialias});
  };
}

Filter filter_named(const std::string& mode) {
  if (mode == "nearest") return Filter::Nearest;
  if (mode == "nearest-exact") return Filter::NearestExact;
  if (mode == "bicubic") return Filter::Cubic;
  if (mode == "lanczos") return Filter::Lanczos;
  if (!mode.ends_with("linear")) decline(cat("unknown interpolation mode '", mode, "'"));
  return Filter::Linear;
}

// TorchScript's built-in form of F.interpolate, which unlike it recomputes factors by default.
Value lower_script_interpolate(const Call& c, const std::string& mode, bool corners) {
  const Value x = c.self();
  const bool keeps_factors = !c["recompute_scale_factor"].value_or(true).boolean();
  const std::vector<Axis> axes =
      axes_of(x, c["size"], c["scale_factor"], keeps_factors && !corners);
  if (mode != "area")
    return interpolate(x, {axes, filter_named(mode), corners, c.flag("antialias")});
  Dims sizes;
  for (const Axis& axis : axes) sizes.push_back(axis.to);
  return c.call(cat("adaptive_avg_pool", sizes.size(), "d"), {x, sizes});
}

}  // namespace

void add_interpolation_rules(LoweringRules& rules) {
  rules.add({"upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d"},
            upsample(Filter::Nearest));
  rules.add({"_upsample_nearest_exact1d", "_upsample_nearest_exact2d", "_upsample_nearest_exact3d"},
            upsample(Filter::NearestExact));
  rules.add({"upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"},
            upsample(Filter::Linear));
  rules.add("upsample_bicubic2d", upsample(Filter::Cubic));
  rules.add("_upsample_bilinear2d_aa", upsample(Filter::Linear, true));
  rules.add("_upsample_bicubic2d_aa", upsample(Filter::Cubic, true));
  rules.add("_upsample_lanczos2d_aa", upsample(Filter::Lanczos, true));
  rules.add({"__interpolate", "__upsample", "__upsample_nearest"}, [](const Call& c) {
    return lower_script_interpolate(c, c["mode"].value_or("nearest").string(),
                                    c.flag("align_corners"));
  });
  rules.add("__upsample_bilinear",
            [](const Call& c) { return lower_script_interpolate(c, "bilinear", true); });
}

}  // namespace opcast
