// Dropout: nothing in inference, and a random mask in training.
#include <cmath>

#include "aten/rule.h"

namespace opcast {
namespace {

bool is_active(const Call& c) {
  return c["train"].value_or(true).boolean() && c["p"].number() != 0;
}

// With `whole_channels`, one draw serves all of a channel's positions.
Value kept_mask(const Call& c, bool whole_channels) {
  Dims shape = c.self().shape();
  for (size_t axis = 2; whole_channels && axis < shape.size(); ++axis) shape[axis] = 1;
  const Value draws = c.call("rand_like", {full(c.builder(), shape, 0, DType::F32)});
  return greater_equal(draws, c["p"].number());
}

Value rescaled(const Call& c, Value kept) {
  const Value x = c.self();
  const double p = c["p"].number();
  return x * (cast(kept, x.dtype()) * (p < 1 ? 1 / (1 - p) : 0.0));
}

Rule dropout(bool whole_channels) {
  return [whole_channels](const Call& c) -> Arg {
    return is_active(c) ? rescaled(c, kept_mask(c, whole_channels)) : c.self();
  };
}

// Drops to SELU's saturation value, then restores a mean of 0 and a variance of 1.
Rule alpha_dropout(bool whole_channels) {
  return [whole_channels](const Call& c) -> Arg {
    const Value x = c.self();
    if (!is_active(c)) return x;
    const double p = c["p"].number();
    if (p >= 1) return x * 0;
    constexpr double kSaturation = -1.7580993408473766;
    const double scale = 1 / std::sqrt((1 - p) * (1 + p * kSaturation * kSaturation));
    return (where(kept_mask(c, whole_channels), x, kSaturation) - p * kSaturation) * scale;
  };
}

Arg lower_native_dropout(const Call& c) {
  if (!is_active(c)) return Args{c.self(), full(c.builder(), c.self().shape(), 1, DType::Bool)};
  const Value kept = kept_mask(c, false);
  return Args{rescaled(c, kept), kept};
}

}  // namespace

void add_dropout_rules(LoweringRules& rules) {
  rules.add("dropout", dropout(false));
  rules.add("feature_dropout", dropout(true));
  rules.add("alpha_dropout", alpha_dropout(false));
  rules.add("feature_alpha_dropout", alpha_dropout(true));
  rules.add("native_dropout", lower_native_dropout);
  rules.add("native_dropout_backward", [](const Call& c) {
    return c.call("mul", {c.call("mul", {c["grad_output"], c["mask"]}), c["scale"]});
  });
}

}  // namespace opcast
