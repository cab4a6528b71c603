// Random numbers for a target that has lost its generators, as onnxruntime has from opset 22.
#include <cmath>
#include <numbers>

#include "legalise/rewrites.h"

namespace opcast {
namespace {

// Dropout's mask at a ratio of one half is a source of fair bits.
Values uniform_from_bits(const Rejected& at) {
  if (!at.attributes().empty() || at.type().dtype != DType::F32) return {};
  constexpr int64_t kBits = 24;
  const Dims shape = {product(at.type().shape), kBits};
  const Values operands = {full(at.b, shape, 1, DType::F32), at.b.scalar(0.5, DType::F32),
                           at.b.integer(1, DType::Bool)};
  const Types results = {{DType::F32, shape}, {DType::Bool, shape}};
  const Value bits = at.b.emit_typed(Op::Dropout, operands, {}, results)[1];
  Floats worth;
  for (int bit = 1; bit <= kBits; ++bit) worth.push_back(std::ldexp(1.0, -bit));
  const Value weights = at.b.constant(Tensor::from_floats(DType::F32, {kBits, 1}, worth));
  return {reshape(matmul(cast(bits, DType::F32), weights), at.type().shape)};
}

// The Box-Muller transform.
Values normal_from_uniform(const Rejected& at) {
  if (!at.attributes().empty()) return {};
  const Value radius = sqrt(log(1.0 - unary(Op::RandomUniformLike, at.input(0))) * -2);
  const Value angle = unary(Op::RandomUniformLike, at.input(0)) * (2 * std::numbers::pi);
  return {radius * unary(Op::Sin, angle)};
}

}  // namespace

void add_random_draws_rewrites(LegalRewrites& rewrites) {
  rewrites.add(Op::RandomUniformLike, Tier::Detour, uniform_from_bits);
  rewrites.add(Op::RandomNormalLike, Tier::Detour, normal_from_uniform);
}

}  // namespace opcast
