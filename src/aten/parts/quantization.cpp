#include "aten/parts/quantization.h"

#include "aten/promotion.h"
#include "builder/ops.h"

namespace opcast {
namespace {

Attributes axis_of(const Quantized& scheme) {
  return scheme.axis < 0 ? Attributes() : Attributes{{"axis", scheme.axis}};
}

}  // namespace

Value as_quantized(const Quantized& parts) {
  const DType stored = parts.integers.dtype();
  require(stored == DType::U8 || stored == DType::I8 || stored == DType::I32,
          "only 8- and 32-bit quantized tensors are supported");
  require(parts.axis < 0 ? parts.scale.rank() == 0
                         : !known_different(parts.scale.numel(), parts.integers.dim(parts.axis)),
          "the scales do not fit the tensor");
  const DType dtype = stored == DType::U8   ? DType::QUInt8
                      : stored == DType::I8 ? DType::QInt8
                                            : DType::QInt32;
  return emit(Op::AsQuantized, {parts.integers, parts.scale, parts.zero_point},
              {{"axis", parts.axis}}, {dtype, parts.integers.shape()});
}

Quantized quantized_parts(Value x) {
  const Node* node = x.produced_by(Op::AsQuantized);
  require(node != nullptr, "it needs a quantized tensor");
  return {node->input(0), node->input(1), node->input(2), node->attributes.int_or("axis", -1)};
}

DType stored_type(DType quantized) {
  require(is_quantized(quantized), "it needs quint8, qint8 or qint32");
  return quantized == DType::QUInt8  ? DType::U8
         : quantized == DType::QInt8 ? DType::I8
                                     : DType::I32;
}

Value dequantize(const Quantized& parts) {
  const DType stored = parts.integers.dtype();
  if (stored == DType::U8 || stored == DType::I8) {
    return emit(Op::DequantizeLinear, {parts.integers, parts.scale, parts.zero_point},
                axis_of(parts));
  }
  // ONNX has no zero point for int32, and wider types only from opset 21.
  Dims shape(parts.integers.shape().size(), 1);
  if (parts.axis >= 0) shape.at(static_cast<size_t>(parts.axis)) = parts.integers.dim(parts.axis);
  const Value centred =
      cast(parts.integers, DType::I64) - reshape(cast(parts.zero_point, DType::I64), shape);
  return cast(centred, DType::F32) * reshape(parts.scale, shape);
}

Value dequantize(Value x) { return is_quantized(x.dtype()) ? dequantize(quantized_parts(x)) : x; }

Value quantize_integers(Value x, const Quantized& scheme) {
  const DType stored = scheme.zero_point.dtype();
  const Value real = cast(x, DType::F32);
  if (stored == DType::U8 || stored == DType::I8) {
    return emit(Op::QuantizeLinear, {real, scheme.scale, scheme.zero_point}, axis_of(scheme));
  }
  Dims shape(x.shape().size(), 1);
  if (scheme.axis >= 0) shape.at(static_cast<size_t>(scheme.axis)) = x.dim(scheme.axis);
  const Value steps = unary(Op::Round, real / reshape(scheme.scale, shape));
  const Value shifted =
      cast(steps, DType::F64) + reshape(cast(scheme.zero_point, DType::F64), shape);
  return cast(clamp(shifted, lowest_integer(stored), highest_integer(stored)), stored);
}

Value quantize(Value x, Quantized scheme) {
  scheme.integers = quantize_integers(x, scheme);
  return as_quantized(scheme);
}

Quantized make_scheme(Builder& b, const Arg& scale, const Arg& zero_point, DType dtype,
                      int64_t axis) {
  const Value scales = to_tensor(b, scale, DType::F32);
  const Dims shape = axis < 0 ? Dims() : Dims{scales.numel()};
  const Value zeros = to_tensor(b, zero_point.value_or(0), dtype);
  return {{},
          reshape(scales, shape),
          expand(reshape(zeros, axis < 0 ? Dims() : Dims{-1}), shape),
          axis};
}

}  // namespace opcast
