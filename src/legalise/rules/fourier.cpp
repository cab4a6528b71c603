// The discrete Fourier transform where a target has none, or an imprecise one.
#include <numbers>

#include "legalise/rewrites.h"

namespace opcast {
namespace {

// [length, channels, 2]: what a real part, and an imaginary one, give after each k/length turn.
Value turns(Builder& b, const Dim& length, const Dim& channels, DType dtype) {
  const DType precise = length.is_static() ? DType::F64 : dtype;
  const Value angle = cast(iota(b, length), precise) / length * (-2 * std::numbers::pi);
  const Value cosine = cast(unary(Op::Cos, angle), dtype);
  const Value sine = cast(unary(Op::Sin, angle), dtype);
  Values rows = {stack({cosine, sine}, 1)};
  if (channels == 2) rows.push_back(stack({-sine, cosine}, 1));
  return stack(rows, 1);
}

Values as_matrix_product(const Rejected& at) {
  const auto axis = at.input(2) ? constant_number(at.input(2)) : std::nullopt;
  if (!axis || at.input(1) || at.attributes().int_or("inverse", 0) != 0) return {};
  const auto position = static_cast<int64_t>(*axis);
  const Value x = move_axis(at.input(0), position, -2);
  const Dim length = x.dim(-2);
  const Dim bins = at.type().shape[static_cast<size_t>(wrap_axis(position, x.rank()))];
  constexpr int64_t kLongest = 8192;
  require(!known_lt(kLongest, length), "its matrix would be too large");

  // The matrix is built in the graph, so the file grows with the length and not with its square.
  const Value steps = remainder(unsqueeze(iota(at.b, length), {1}) * iota(at.b, bins), length);
  const Value entries = gather(turns(at.b, length, x.dim(-1), x.dtype()), steps, 0);
  const Value matrix = reshape(swap_axes(entries, 1, 2), {length * x.dim(-1), bins * 2});
  Dims shape(x.shape().begin(), x.shape().end() - 2);
  const Value spectrum = matmul(reshape(x, {product(shape), matrix.dim(0)}), matrix);
  shape.insert(shape.end(), {bins, Dim(2)});
  return {move_axis(reshape(spectrum, shape), -2, position)};
}

// Short matrices are both faster and more precise than a kernel for lengths of every kind.
Values as_short_matrix_product(const Rejected& at) {
  constexpr int64_t kShort = 1024;
  const auto axis = at.input(2) ? constant_number(at.input(2)) : std::nullopt;
  if (!axis || !known_le(at.input(0).dim(static_cast<int64_t>(*axis)), kShort)) return {};
  return as_matrix_product(at);
}

// The whole spectrum of a batch of signals is the form that every kernel has.
Values on_a_batch_of_signals(const Rejected& at) {
  const auto axis = at.input(2) ? constant_number(at.input(2)) : std::nullopt;
  if (at.cause != Cause::Form || !axis || at.input(1)) return {};
  const int64_t position = wrap_axis(static_cast<int64_t>(*axis), at.input(0).rank());
  const int64_t inverse = at.attributes().int_or("inverse", 0);
  if (inverse != 0 && at.attributes().int_or("onesided", 0) != 0) return {};
  const Value x = move_axis(at.input(0), position, -2);
  Dims shape(x.shape().begin(), x.shape().end() - 2);
  const Value signals = reshape(x, {product(shape), x.dim(-2), x.dim(-1)});
  const Value spectra = emit(Op::DFT, {signals, Value(), at.b.integer(1)}, {{"inverse", inverse}},
                             {x.dtype(), {signals.dim(0), signals.dim(1), 2}});
  const Dim& bins = at.type().shape[position];
  shape.insert(shape.end(), {bins, Dim(2)});
  return {move_axis(reshape(narrow(spectra, 1, 0, bins), shape), -2, position)};
}

Values in_float64(const Rejected& at) {
  if (at.type().dtype == DType::F64 || !at.has(Op::DFT, DType::F64)) return {};
  Values inputs = at.node.inputs;
  inputs[0] = cast(inputs[0], DType::F64);
  const Type wide = {DType::F64, at.type().shape};
  return {cast(emit(Op::DFT, inputs, at.attributes(), wide), at.type().dtype)};
}

}  // namespace

void add_fourier_rewrites(LegalRewrites& rewrites) {
  rewrites.add(Op::DFT, Tier::Respell, on_a_batch_of_signals);
  rewrites.add(Op::DFT, Tier::Decompose, as_short_matrix_product);
  rewrites.add(Op::DFT, Tier::Decompose, in_float64);
  rewrites.add(Op::DFT, Tier::Detour, as_matrix_product);
}

}  // namespace opcast
