// Fourier transforms, their windows and the mel filter bank.
#include <cmath>

#include "formulas/numerics.h"
#include "frontends/onnx/call.h"

namespace opcast::onnx {
namespace {

Dim size_in(Value x) { return x.builder().as_dim(x, {0, Interval::kMax}); }

Values fourier(const Call& c) {
  constexpr int kAxisOperandOpset = 20;
  const Value signal = c[0];
  const Value axis = c.opset < kAxisOperandOpset ? c.b.integer(c.attributes.int_or("axis", 1))
                     : c[2]                      ? c[2]
                                                 : c.b.integer(-2);
  const bool gives_reals = c.flag("inverse") && c.flag("onesided");
  return {along_axis(axis, signal.rank(), [&](int64_t along) {
    Value x = signal;
    if (along == x.rank() - 1) {
      require(axis.constant() == nullptr, "it cannot transform the last axis");
      return x;
    }
    if (c[1] && !gives_reals) {
      const Dim length = size_in(c[1]);
      Dims after(x.rank(), 0);
      after[along] = max(length - x.dim(along), 0);
      x = narrow(pad(x, Dims(x.rank(), 0), after), along, 0, length);
    }
    const Value length = gives_reals ? as_scalar(c[1]) : Value();
    return emit_sized(Op::DFT, {x, length, c.b.integer(along)}, c.only({"inverse", "onesided"}))
        .front();
  })};
}

Values short_time_fourier(const Call& c) {
  const Value signal = c[0].rank() == 2 ? unsqueeze(c[0], {2}) : c[0];
  require(signal.rank() == 3, "the signal must have three axes");
  return emit_sized(Op::STFT, {signal, as_scalar(c[1]), c[2], as_scalar(c[3])}, c.attributes);
}

// The sum of weights[k] * cos(2 pi k n / length).
Values cosine_window(const Call& c, const Floats& weights) {
  const Dim size = size_in(c[0]);
  const DType dtype = c.dtype("output_datatype").value_or(DType::F32);
  const DType wide = size.is_static() || dtype == DType::F64 ? DType::F64 : DType::F32;
  const Value angles =
      cast(iota(c.b, size), wide) * (2 * kPi) / (c.flag("periodic", true) ? size : size - 1);
  Value window = c.b.scalar(weights[0], wide);
  for (size_t k = 1; k < weights.size(); ++k)
    window = window + unary(Op::Cos, angles * k) * weights[k];
  return {cast(window, dtype)};
}

Values hamming_window(const Call& c) {
  constexpr int kRoundedOpset = 29;
  if (c.opset < kRoundedOpset) return cosine_window(c, {25.0 / 46, -21.0 / 46});
  return cosine_window(
      c, {c.attributes.float_or("alpha", 0.54), -c.attributes.float_or("beta", 0.46)});
}

// Each band is a triangle over whole bins, whose corners are evenly spaced on the mel scale.
Values mel_weights(const Call& c) {
  constexpr double kCorner = 700;  // in hertz
  const Dim bands = size_in(c[0]);
  const Dim length = size_in(c[1]);
  const auto number = [&](size_t index) { return cast(as_scalar(c[index]), DType::F32); };
  const Value low = log(number(3) / kCorner + 1);
  const Value high = log(number(4) / kCorner + 1);
  const Value mels = cast(iota(c.b, bands + 2), DType::F32) * ((high - low) / (bands + 2)) + low;
  const Value corners = floor((exp(mels) - 1) * kCorner * (length + 1) / number(2));
  const Value left = narrow(corners, 0, 0, bands);
  const Value peak = narrow(corners, 0, 1, bands);
  const Value right = narrow(corners, 0, 2, bands);
  const Value bin = cast(iota_along(c.b, floor_div(length, 2) + 1, 0, 2), DType::F32);
  const Value slopes = where(less(bin, peak), (bin - left) / maximum(peak - left, 1),
                             (right - bin) / maximum(right - peak, 1));
  return {cast(where(equal(bin, peak), 1, maximum(slopes, 0)),
               c.dtype("output_datatype").value_or(DType::F32))};
}

}  // namespace

void add_signals_rules(Rules& rules) {
  rules.add("DFT", fourier);
  rules.add("STFT", short_time_fourier);
  rules.add("HannWindow", [](const Call& c) { return cosine_window(c, {0.5, -0.5}); });
  rules.add("HammingWindow", hamming_window);
  rules.add("BlackmanWindow", [](const Call& c) { return cosine_window(c, {0.42, -0.5, 0.08}); });
  rules.add("MelWeightMatrix", mel_weights);
}

}  // namespace opcast::onnx
