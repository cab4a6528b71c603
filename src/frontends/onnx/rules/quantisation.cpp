// Quantising, and the integer products.
#include "frontends/onnx/call.h"

namespace opcast::onnx {
namespace {

struct Scaling {
  Value scale, zero;
  Attributes attributes;
};

// One scale for the whole tensor is a scalar in the IR, and has no axis.
Scaling scaling_of(const Call& c) {
  const int64_t block = c.attributes.int_or("block_size", 0);
  if (block == 0 && c[1].numel() == 1) return {as_scalar(c[1]), as_scalar(c[2])};
  require(block >= 0 && c[1].rank() == (block == 0 ? 1 : c[0].rank()),
          "its scales do not fit its input");
  require(!c[2] || c[2].rank() == c[1].rank(), "its zero points do not fit its scales");
  Attributes attributes = {{"axis", c.axis(1, c[0].rank())}};
  if (block != 0) attributes.set("block_size", block);
  return {c[1], c[2], attributes};
}

Values quantised(const Call& c) {
  Scaling s = scaling_of(c);
  if (const std::optional<DType> stated = c.dtype("output_dtype"); stated && !s.zero)
    s.zero = full(c.b, s.scale.shape(), 0, *stated);
  if (!c.flag("saturate", true)) s.attributes.set("saturate", 0);
  const DType scale = is_float(s.scale.dtype()) ? s.scale.dtype() : DType::F32;
  const DType precision = c.dtype("precision").value_or(scale);
  return {emit(Op::QuantizeLinear, {cast(c[0], precision), cast(s.scale, precision), s.zero},
               s.attributes)};
}

Values dequantised(const Call& c) {
  const Scaling s = scaling_of(c);
  const Value scale = cast(s.scale, c.dtype("output_dtype").value_or(s.scale.dtype()));
  return {emit(Op::DequantizeLinear, {c[0], scale, s.zero}, s.attributes)};
}

}  // namespace

void add_quantisation_rules(Rules& rules) {
  rules.add("QuantizeLinear com.microsoft::QuantizeLinear", quantised);
  rules.add("DequantizeLinear com.microsoft::DequantizeLinear", dequantised);
  rules.add("DynamicQuantizeLinear MatMulInteger QLinearMatMul", as_written);
}

}  // namespace opcast::onnx
