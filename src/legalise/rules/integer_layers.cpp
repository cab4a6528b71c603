// The integer convolutions and products, for targets that take them only between quantisers, and
// the quantisers that an opset or a target lacks.
#include "formulas/windows.h"
#include "legalise/rewrites.h"

namespace opcast {
namespace {

Value as_scalar_if_one(Value x) { return x && x.numel() == 1 ? reshape(x, {}) : x; }

Value real(Value x, Value scale, Value zero, int64_t axis) {
  const Values operands = {x, as_scalar_if_one(scale), as_scalar_if_one(zero)};
  require(operands[1].rank() <= 1, "it has a scale for each matrix of a batch");
  return emit(Op::DequantizeLinear, operands,
              operands[1].rank() == 0 ? Attributes() : Attributes{{"axis", axis}});
}

Value requantised(const Rejected& at, Value y) {
  return emit(Op::QuantizeLinear, {y, reshape(at.input(6), {}), reshape(at.input(7), {})});
}

Values convolution_between_quantisers(const Rejected& at) {
  const Value bias =
      at.input(8) ? real(at.input(8), at.input(1) * at.input(4), Value(), 0) : Value();
  const Values operands = {real(at.input(0), at.input(1), at.input(2), 1),
                           real(at.input(3), at.input(4), at.input(5), 0), bias};
  return {requantised(at, emit(Op::Conv, operands, at.attributes()))};
}

// Sums of many products need more digits than a half type has.
Values product_between_quantisers(const Rejected& at) {
  const auto operand = [&](size_t first, int64_t axis) {
    return real(at.input(first), cast(at.input(first + 1), DType::F32), at.input(first + 2),
                at.input(first).rank() + axis);
  };
  const Value y = matmul(operand(0, -2), operand(3, -1));
  return {emit(Op::QuantizeLinear,
               {y, reshape(cast(at.input(6), DType::F32), {}), reshape(at.input(7), {})})};
}

// `zero` has one element, or one for each position along the axis that is `trailing` from the end.
Value centred(Value x, Value zero, int64_t trailing, DType dtype) {
  if (!zero) return cast(x, dtype);
  zero = cast(as_scalar_if_one(zero), dtype);
  return cast(x, dtype) - (zero.rank() == 1 ? unsqueeze(zero, axis_range(1, trailing + 1)) : zero);
}

// float32 holds the sums exactly while they have few terms.
DType exact_type(const Dim& terms) {
  constexpr int64_t kMostTerms = (1 << 24) / (255 * 255);
  return known_le(terms, kMostTerms) ? DType::F32 : DType::I32;
}

Values convolution_of_centred(const Rejected& at) {
  const Value weight = at.input(1);
  const DType dtype = exact_type(product(trailing_sizes(weight, weight.rank() - 1)));
  const Values operands = {centred(at.input(0), at.input(2), 0, dtype),
                           centred(weight, at.input(3), weight.rank() - 1, dtype)};
  return {cast(emit(Op::Conv, operands, at.attributes()), DType::I32)};
}

Values product_of_centred(const Rejected& at) {
  const DType dtype = exact_type(at.input(0).dim(-1));
  return {cast(matmul(centred(at.input(0), at.input(2), 1, dtype),
                      centred(at.input(1), at.input(3), 0, dtype)),
               DType::I32)};
}

// The range always holds 0, and a range of nothing else gets the scale 1.
Values quantise_by_range(const Rejected& at) {
  const Value x = at.input(0);
  const Ints all = axis_range(0, x.rank());
  const Value low = minimum(reduce_min(x, all), 0);
  const Value width = maximum(reduce_max(x, all), 0) - low;
  const Value scale = where(greater(width, 0), width / 255, 1);
  const Value zero = unary(Op::Round, clamp(-low / scale, 0, 255));
  const Value levels = clamp(unary(Op::Round, x / scale) + zero, 0, 255);
  return {cast(levels, DType::U8), scale, cast(zero, DType::U8)};
}

// Applies `formula` to the elements, and to the scale and the zero point of each, all in float32.
Value by_element(const Rejected& at, Value x, Value (*formula)(Value x, Value scale, Value zero)) {
  const Dims shape = x.shape();
  Value scale = cast(at.input(1), DType::F32);
  Value zero = at.input(2) ? cast(at.input(2), DType::F32) : Value();
  if (scale.rank() == 0) return formula(x, scale, zero);
  const int64_t axis = wrap_axis(at.attributes().int_or("axis", 1), x.rank());
  const int64_t block = at.attributes().int_or("block_size", 0);
  const bool has_whole_blocks = block != 0 && scale.dim(axis) * block == shape[axis];
  if (has_whole_blocks) {
    Dims blocks = shape;
    blocks[axis] = block;
    blocks.insert(blocks.begin() + axis, scale.dim(axis));
    x = reshape(x, blocks);
  }
  const auto lined_up = [&](Value each) {
    if (block == 0) return unsqueeze(each, axis_range(1, x.rank() - axis));
    return has_whole_blocks ? unsqueeze(each, {axis + 1})
                            : gather(each, iota(at.b, shape[axis]) / block, axis);
  };
  return reshape(formula(x, lined_up(scale), zero ? lined_up(zero) : zero), shape);
}

// A weight keeps a plain DequantizeLinear, without which it would be stored as floats.
Values dequantise_by_arithmetic(const Rejected& at) {
  Value x = at.input(0);
  if (!is_integer(x.dtype()) && !is_4bit(x.dtype())) return {};
  if (is_4bit(x.dtype())) x = cast(x, DType::I8);
  const bool is_weight = x.constant() != nullptr && byte_size(x.dtype()) == 1 &&
                         at.input(1).rank() > 0 && at.has(Op::DequantizeLinear, x.dtype());
  x = is_weight ? emit(Op::DequantizeLinear, {x, at.b.scalar(1, DType::F32)}) : cast(x, DType::F32);
  const Value y = by_element(at, x, [](Value steps, Value scale, Value zero) {
    return (zero ? steps - zero : steps) * scale;
  });
  return {cast(y, at.type().dtype)};
}

Values quantise_by_arithmetic(const Rejected& at) {
  const DType dtype = at.type().dtype;
  if (!is_integer(dtype) || is_4bit(dtype) || at.input(0).dtype() != DType::F32) return {};
  const Value steps = by_element(at, at.input(0), [](Value x, Value scale, Value zero) {
    const Value rounded = unary(Op::Round, x / scale);
    return zero ? rounded + zero : rounded;
  });
  return {cast(clamp(steps, lowest_integer(dtype), highest_integer(dtype)), dtype)};
}

}  // namespace

void add_integer_layers_rewrites(LegalRewrites& rewrites) {
  rewrites.add(Op::QLinearConv, Tier::Decompose, convolution_between_quantisers);
  rewrites.add(Op::QLinearMatMul, Tier::Decompose, product_between_quantisers);
  rewrites.add(Op::ConvInteger, Tier::Detour, convolution_of_centred);
  rewrites.add(Op::MatMulInteger, Tier::Detour, product_of_centred);
  rewrites.add(Op::DynamicQuantizeLinear, Tier::Detour, quantise_by_range);
  rewrites.add(Op::DequantizeLinear, Tier::Detour, dequantise_by_arithmetic);
  rewrites.add(Op::QuantizeLinear, Tier::Detour, quantise_by_arithmetic);
}

}  // namespace opcast
