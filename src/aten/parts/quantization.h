// Quantized tensors while lowering: integers with their scale and zero point, under
// Op::AsQuantized.
//
// A packed weight reaches a rule as a list: (weight, bias) for a linear
// layer, and (weight, bias, stride, padding, dilation, output padding, groups, transposed) for a
// convolution. A recurrent layer has (input's, hidden state's, reduce_range), of two linear ones.
#pragma once

#include <cstdint>

#include "aten/arg.h"
#include "builder/builder.h"

namespace opcast {

struct Quantized {
  Value integers;
  Value scale;        // float32; a scalar, or a vector along `axis`
  Value zero_point;   // of the integers' dtype and the scale's shape
  int64_t axis = -1;  // -1 if per tensor
};

Value as_quantized(const Quantized& parts);
// Declines unless `x` is quantized.
Quantized quantized_parts(Value x);

// The type that a quantized dtype is stored in.
DType stored_type(DType quantized);

Value dequantize(const Quantized& parts);
// The real values of a quantized tensor; any other is returned as it is.
Value dequantize(Value x);
// The integers for `x` under the scale and zero point of `scheme`.
Value quantize_integers(Value x, const Quantized& scheme);
// A quantized tensor of `x` under `scheme`.
Value quantize(Value x, Quantized scheme);

// A scale and a zero point, each a number or a tensor, for integers of `dtype`.
Quantized make_scheme(Builder& b, const Arg& scale, const Arg& zero_point, DType dtype,
                      int64_t axis = -1);

}  // namespace opcast
