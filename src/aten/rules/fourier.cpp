// Fourier transforms. Within this file a signal has a last axis of 1 if it is real, or else of 2.
#include <cstdint>
#include <string>

#include "aten/parts/complex_parts.h"
#include "aten/parts/numerics.h"
#include "formulas/default_dtype.h"

namespace opcast {
namespace {

// In the order of PyTorch's codes.
enum class Scaling : uint8_t { None, ByRoot, ByLength };

Value as_signal(Value x) {
  return is_complex(x.dtype()) ? as_pairs(x) : unsqueeze(widened(x), {-1});
}

Value conjugated(Value signal) {
  if (signal.dim(-1) == 1) return signal;
  return signal * signal.builder().constant(Tensor::from_floats(signal.dtype(), {2}, {1, -1}));
}

// Cut, or padded with zeros.
Value resized(Value x, int64_t axis, const Dim& length) {
  if (x.dim(axis) == length) return x;
  Dims after(x.shape().size(), Dim(0));
  after[static_cast<size_t>(axis)] = max(length - x.dim(axis), 0);
  if (!known_le(length, x.dim(axis))) x = pad(x, Dims(after.size(), Dim(0)), after);
  return narrow(x, axis, 0, length);
}

// Forward and unscaled. With `one_sided`, of a real signal and without the mirrored half.
Value transform(Value signal, int64_t axis, bool one_sided) {
  if (axis == 0) return squeeze(transform(unsqueeze(signal, {0}), 1, one_sided), {0});
  Type type = signal.type();
  type.shape.back() = 2;
  if (one_sided) type.shape[static_cast<size_t>(axis)] = floor_div(signal.dim(axis), 2) + 1;
  Builder& b = signal.builder();
  if (signal.numel() == 0) return full(b, type.shape, 0, type.dtype);
  return emit(Op::DFT, {signal, Value(), b.integer(axis)}, {{"onesided", one_sided}}, type);
}

// The real signal of `length` whose spectrum starts with `half`, with no last axis.
Value real_transform(Value half, int64_t axis, const Dim& length) {
  // The mirrored half adds the same real parts again, so it suffices to count these twice.
  Builder& b = half.builder();
  const Dim bins = floor_div(length, 2) + 1;
  const Value twice = iota_along(b, bins, axis, half.rank()) * 2;
  const Value unpaired = logical_or(equal(twice, 0), equal(twice, length));
  const Value counted = resized(half, axis, bins) * (2.0 - cast(unpaired, half.dtype()));
  return select(transform(resized(counted, axis, length), axis, false), -1, 0);
}

Value rescaled(Value x, Scaling scaling, const Dim& count) {
  if (scaling == Scaling::None) return x;
  return x / (scaling == Scaling::ByRoot ? sqrt(size_like(x, count)) : size_like(x, count));
}

enum class Kind : uint8_t { ComplexToComplex, RealToHalf, HalfToReal };

struct Plan {
  Kind kind;
  bool forward;
  Scaling scaling;
  Ints axes;     // the last one is the halved one
  Dims lengths;  // of the signal
};

Value execute(const Plan& plan, Value x) {
  Value signal = as_signal(x);
  if (plan.axes.empty()) return to_tensor(x.builder(), x, complex_type(x.dtype()));
  // The backward transform is the conjugate of the forward transform of the conjugate.
  if (!plan.forward) signal = conjugated(signal);
  const size_t last = plan.axes.size() - 1;
  const auto pass = [&](size_t i, bool one_sided) {
    signal = transform(resized(signal, plan.axes[i], plan.lengths[i]), plan.axes[i], one_sided);
  };
  if (plan.kind != Kind::HalfToReal) pass(last, plan.kind == Kind::RealToHalf);
  for (size_t i = 0; i < last; ++i) pass(i, false);
  const Dim count = product(plan.lengths);
  if (plan.kind == Kind::HalfToReal) {
    return rescaled(real_transform(signal, plan.axes[last], plan.lengths[last]), plan.scaling,
                    count);
  }
  return as_complex(rescaled(plan.forward ? signal : conjugated(signal), plan.scaling, count));
}

Ints wrapped(Ints axes, Value x) {
  require(x.rank() > 0, "a transform needs an axis");
  for (int64_t& axis : axes) axis = wrap_axis(axis, x.rank());
  return axes;
}

Rule fft(Kind kind, bool forward) {
  return [kind, forward](const Call& c) -> Arg {
    const Value x = c.self();
    require(kind != Kind::RealToHalf || !is_complex(x.dtype()), "the input must be real");
    Dims lengths = c["n"].value_or(c["s"]).dims();
    const auto count = lengths.empty() ? x.rank() : static_cast<int64_t>(lengths.size());
    const Ints axes = wrapped(c.has("dim") ? c["dim"].ints() : axis_range(-count, 0), x);
    require(lengths.empty() || lengths.size() == axes.size(), "each axis needs one length");
    lengths.resize(axes.size(), Dim(-1));
    for (size_t i = 0; i < axes.size(); ++i) {
      const bool is_halved = kind == Kind::HalfToReal && i + 1 == axes.size();
      if (lengths[i] == -1) lengths[i] = is_halved ? 2 * (x.dim(axes[i]) - 1) : x.dim(axes[i]);
    }
    const std::string norm = c["norm"].value_or("backward").string();
    Scaling scaling = (norm == "forward") == forward ? Scaling::ByLength : Scaling::None;
    if (norm == "ortho") scaling = Scaling::ByRoot;
    return execute({kind, forward, scaling, axes, lengths}, x);
  };
}

// The three kernels that the functions above decompose to.
Rule kernel(Kind kind) {
  return [kind](const Call& c) -> Arg {
    const int64_t code = c["normalization"].integer();
    require(code >= 0 && code <= 2, "the normalization is not one of PyTorch's");
    const bool forward = kind == Kind::RealToHalf || c.flag("forward");
    Plan plan = {kind, forward, static_cast<Scaling>(code), wrapped(c["dim"].ints(), c.self()), {}};
    for (const int64_t axis : plan.axes) plan.lengths.push_back(c.self().dim(axis));
    if (kind == Kind::HalfToReal && !plan.axes.empty())
      plan.lengths.back() = c["last_dim_size"].dim();
    if (kind == Kind::RealToHalf && !c.flag("onesided")) plan.kind = Kind::ComplexToComplex;
    return execute(plan, c.self());
  };
}

Rule shift(bool inverse) {
  return [inverse](const Call& c) -> Arg {
    const Value x = c.self();
    const Ints axes = c.has("dim") ? c["dim"].ints() : axis_range(0, x.rank());
    Dims shifts;
    for (const int64_t axis : axes) shifts.push_back(floor_div(x.dim(axis) + (inverse ? 1 : 0), 2));
    return axes.empty() ? x : c.call("roll", {x, shifts, axes});
  };
}

Rule frequencies(bool one_sided) {
  return [one_sided](const Call& c) -> Arg {
    const Dim n = c["n"].dim();
    Value bins = iota(c.builder(), one_sided ? floor_div(n, 2) + 1 : n);
    if (!one_sided) bins = bins - cast(greater_equal(bins, floor_div(n + 1, 2)), DType::I64) * n;
    const DType dtype = dtype_or(c, default_dtype());
    const Value wide = cast(bins, compute_type(dtype));
    return cast(wide / scaled(size_like(wide, n), c["d"]), dtype);
  };
}

struct Framing {
  Dim size, hop;
  Value window;  // centred in `size`
};

Framing framing_of(const Call& c, DType dtype) {
  const Dim size = c["n_fft"].dim();
  const Dim used = c["win_length"].value_or(size).dim();
  const Value window = c.has("window") ? c.tensor("window") : full(c.builder(), {used}, 1, dtype);
  const Dim before = floor_div(size - used, 2);
  const Value centred = c.call("constant_pad_nd", {window, Dims{before, size - used - before}});
  return {size, c["hop_length"].value_or(floor_div(size, 4)).dim(), centred};
}

Arg short_time(const Call& c) {
  Builder& b = c.builder();
  require(!c.flag("align_to_window"), "align_to_window is not supported");
  const Framing framing = framing_of(c, real_type(c.self().dtype()));
  Value x = c.self().rank() == 1 ? c.call("unsqueeze", {c.self(), 0}) : c.self();
  if (c.flag("center")) {
    const Dim half = floor_div(framing.size, 2);
    x = c.call("pad", {x, Dims{half, half}, c["pad_mode"]});
  }
  const Dim count = floor_div(x.dim(1) - framing.size, framing.hop) + 1;
  const Value starts = unsqueeze(iota(b, count) * framing.hop, {1});
  const Value frames = c.call("index", {x, Args{Arg(), starts + iota(b, framing.size)}});
  const Value windowed = c.call("mul", {frames, framing.window});
  const bool is_real = !is_complex(windowed.dtype());
  const bool one_sided = c["onesided"].value_or(is_real).boolean();
  require(is_real || !one_sided, "a complex signal has no one-sided spectrum");
  Value spectrum = swap_axes(transform(as_signal(windowed), 2, one_sided), 1, 2);
  if (c.flag("normalized")) spectrum = rescaled(spectrum, Scaling::ByRoot, framing.size);
  if (c.self().rank() == 1) spectrum = squeeze(spectrum, {0});
  return c["return_complex"].value_or(!is_real).boolean() ? as_complex(spectrum) : spectrum;
}

// Adds up frames [batch, count, size] that start `hop` apart.
Value overlap_add(Value frames, int64_t hop) {
  const Dim count = frames.dim(1);
  const int64_t size = frames.dim(2).value();
  require(hop > 0, "the hop is not positive");
  // Cut into blocks of one hop, block j of frame t lands on block t + j.
  const int64_t blocks = (size + hop - 1) / hop;
  const Value cut = reshape(resized(frames, 2, blocks * hop), {frames.dim(0), count, blocks, hop});
  // Rows that are one block too long for their new width each start one block later.
  const Dim width = count + (blocks - 1);
  const Value rows = reshape(resized(swap_axes(cut, 1, 2), 2, width + 1),
                             {frames.dim(0), blocks * (width + 1) * hop});
  const Value skewed =
      reshape(narrow(rows, 1, 0, blocks * width * hop), {frames.dim(0), blocks, width * hop});
  return narrow(reduce_sum(skewed, {1}), 1, 0, (count - 1) * hop + size);
}

Arg inverse_short_time(const Call& c) {
  require(!c.flag("return_complex"), "a complex signal is not supported");
  const Value given = is_complex(c.self().dtype()) ? as_pairs(c.self()) : c.self();
  const Value spectrum = swap_axes(given.rank() == 3 ? unsqueeze(given, {0}) : given, 1, 2);
  const Framing framing = framing_of(c, spectrum.dtype());
  const Value frames =
      rescaled(real_transform(conjugated(spectrum), 2, framing.size),
               c.flag("normalized") ? Scaling::ByRoot : Scaling::ByLength, framing.size);
  const Value window = cast(framing.window, frames.dtype());
  const Value envelope =
      overlap_add(expand(square(window), {1, frames.dim(1), framing.size}), framing.hop.value());
  const Value sum = overlap_add(frames * window, framing.hop.value()) / envelope;
  const Dim start = c.flag("center") ? floor_div(framing.size, 2) : Dim(0);
  const Dim length = c["length"].value_or(sum.dim(1) - 2 * start).dim();
  const Value signal = resized(narrow(sum, 1, start, sum.dim(1) - start), 1, length);
  return given.rank() == 3 ? squeeze(signal, {0}) : signal;
}

}  // namespace

void add_fourier_rules(LoweringRules& rules) {
  for (const char* axes : {"", "2", "n"}) {
    rules.add(cat("fft_fft", axes), fft(Kind::ComplexToComplex, true));
    rules.add(cat("fft_ifft", axes), fft(Kind::ComplexToComplex, false));
    rules.add(cat("fft_rfft", axes), fft(Kind::RealToHalf, true));
    rules.add(cat("fft_ihfft", axes), fft(Kind::RealToHalf, false));
    rules.add(cat("fft_hfft", axes), fft(Kind::HalfToReal, true));
    rules.add(cat("fft_irfft", axes), fft(Kind::HalfToReal, false));
  }
  rules.add("_fft_c2c", kernel(Kind::ComplexToComplex));
  rules.add("_fft_r2c", kernel(Kind::RealToHalf));
  rules.add("_fft_c2r", kernel(Kind::HalfToReal));
  rules.add("fft_fftshift", shift(false));
  rules.add("fft_ifftshift", shift(true));
  rules.add("fft_fftfreq", frequencies(false));
  rules.add("fft_rfftfreq", frequencies(true));
  rules.add("stft", short_time);
  rules.add("istft", inverse_short_time);
}

}  // namespace opcast
