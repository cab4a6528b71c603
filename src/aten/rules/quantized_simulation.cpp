// Quantization on ordinary tensors: fake-quantize, and the `quantized_decomposed` ops of
// torch.export.
#include "aten/parts/quantization.h"
#include "aten/rule.h"

namespace opcast {
namespace {

struct Limits {
  int64_t low, high;
};

Limits limits_of(const Call& c) {
  const auto known = [](const Arg& arg) {
    return (arg.is_tensor() ? Arg::scalar_from(arg.tensor()) : arg).integer();
  };
  return {known(c["quant_min"]), known(c["quant_max"])};
}

// The scale and the zero point follow the tensor in each of these schemas.
Quantized scheme_of(const Call& c, DType stored) {
  const int64_t axis = c.has("axis") ? c.axis("axis", c.at(0).tensor()) : -1;
  return make_scheme(c.builder(), c.at(1), c.at(2), stored, axis);
}

// A range narrower than the type's is applied to the real values, which keeps QuantizeLinear next
// to its DequantizeLinear.
Value quantize_within(Value x, const Quantized& scheme, const Limits& limits) {
  Dims shape(x.shape().size(), 1);
  if (scheme.axis < 0) {
    shape.clear();
  } else {
    shape[static_cast<size_t>(scheme.axis)] = scheme.scale.numel();
  }
  const auto real = [&](int64_t integer) {
    return reshape(
        (static_cast<double>(integer) - cast(scheme.zero_point, DType::F32)) * scheme.scale, shape);
  };
  const DType stored = scheme.zero_point.dtype();
  x = cast(x, DType::F32);
  if (limits.low > lowest_integer(stored)) x = maximum(x, real(limits.low));
  if (limits.high < highest_integer(stored)) x = minimum(x, real(limits.high));
  return quantize_integers(x, scheme);
}

DType smallest_type(const Limits& limits) {
  if (limits.low >= 0 && limits.high <= highest_integer(DType::U8)) return DType::U8;
  const bool fits =
      limits.low >= lowest_integer(DType::I8) && limits.high <= highest_integer(DType::I8);
  return fits ? DType::I8 : DType::I32;
}

Value round_trip(Value x, Quantized scheme, const Limits& limits) {
  scheme.integers = quantize_within(x, scheme, limits);
  return cast(dequantize(scheme), x.dtype());
}

Arg fake_quantize(const Call& c) {
  require(!c.at(2).is_tensor() || !is_float(c.at(2).tensor().dtype()),
          "its zero points are not integers");
  const Limits limits = limits_of(c);
  return round_trip(c.at(0).tensor(), scheme_of(c, smallest_type(limits)), limits);
}

Arg observe_and_fake_quantize(const Call& c) {
  require(constant_number(c.tensor("observer_on")) == 0.0, "its observer is still enabled",
          "call model.apply(torch.ao.quantization.disable_observer) first");
  const std::optional<double> enabled = constant_number(c.tensor("fake_quant_on"));
  require(enabled.has_value(), "whether it is enabled is known only at run time");
  if (*enabled == 0) return c.self();
  const Limits limits = limits_of(c);
  const int64_t axis = c.flag("per_row_fake_quant") ? c.axis("ch_axis", c.self()) : -1;
  return round_trip(
      c.self(), make_scheme(c.builder(), c["scale"], c["zero_point"], smallest_type(limits), axis),
      limits);
}

Arg quantize_decomposed(const Call& c) {
  const DType stored = c["dtype"].dtype();
  require(is_integer(stored), "only quantizing to integers is supported");
  return quantize_within(c.at(0).tensor(), scheme_of(c, stored), limits_of(c));
}

Arg dequantize_decomposed(const Call& c) {
  const Value integers = c.at(0).tensor();
  require(is_integer(integers.dtype()), "only dequantizing integers is supported");
  Quantized parts = scheme_of(c, integers.dtype());
  parts.integers = integers;
  return cast(dequantize(parts), c["out_dtype"].value_or(DType::F32).dtype());
}

// The scale and zero point that cover the input and 0.
Arg choose_parameters(const Call& c) {
  const Value x = flatten(cast(c.at(0).tensor(), DType::F32));
  const Limits limits = limits_of(c);
  const auto steps = static_cast<double>(limits.high) - static_cast<double>(limits.low);
  const Value low = minimum(reduce_min(x, {0}, true), 0);
  const Value high = maximum(reduce_max(x, {0}, true), 0);
  const bool is_symmetric = c.schema().name.ends_with("symmetric");
  const Value scale = maximum(
      is_symmetric ? maximum(-low, high) / (steps / 2) : (high - low) / steps, c["eps"].number());
  const Value zero_point =
      is_symmetric ? full_like(scale, c["dtype"].dtype() == DType::U8 ? 128 : 0)
                   : clamp(static_cast<double>(limits.low) - unary(Op::Round, low / scale),
                           limits.low, limits.high);
  return Values{cast(scale, DType::F64), cast(zero_point, DType::I64)};
}

}  // namespace

void add_quantized_simulation_rules(LoweringRules& rules) {
  rules.add({"fake_quantize_per_tensor_affine", "fake_quantize_per_channel_affine",
             "quantized_decomposed::fake_quant_per_channel"},
            fake_quantize);
  rules.add("fused_moving_avg_obs_fake_quant", observe_and_fake_quantize);
  rules.add(
      {"quantized_decomposed::quantize_per_tensor", "quantized_decomposed::quantize_per_channel"},
      quantize_decomposed);
  rules.add({"quantized_decomposed::dequantize_per_tensor",
             "quantized_decomposed::dequantize_per_channel"},
            dequantize_decomposed);
  rules.add(
      {"quantized_decomposed::choose_qparams", "quantized_decomposed::choose_qparams_symmetric"},
      choose_parameters);
}

}  // namespace opcast
