// Random numbers and dropout.
#include "formats/tensor_checks.h"
#include "formulas/numerics.h"
#include "frontends/onnx/call.h"

namespace opcast::onnx {
namespace {

// The IR draws from the standard distributions, in the dtype of the operand.
Value drawn(const Call& c, Op op, Value like, DType dtype) {
  const DType wide = compute_type(dtype);
  return unary(op, like.dtype() == wide ? like : full(c.b, like.shape(), 0, wide),
               c.only({"seed"}));
}

Values random_numbers(const Call& c) {
  Value like = c[0];
  if (!c.node.op_type.ends_with("Like")) {
    const Ints& shape = c.attributes.at("shape").as_ints();
    check_shape(shape);
    like = full(c.b, to_dims(shape), 0, DType::F32);
  }
  const DType dtype = c.dtype("dtype").value_or(like.dtype());
  require(is_float(dtype), "it draws only floats");
  const bool is_normal = c.node.op_type.starts_with("RandomNormal");
  const double offset = c.attributes.float_or(is_normal ? "mean" : "low", 0);
  const double spread =
      is_normal ? c.attributes.float_or("scale", 1) : c.attributes.float_or("high", 1) - offset;
  const Value numbers =
      drawn(c, is_normal ? Op::RandomNormalLike : Op::RandomUniformLike, like, dtype) * spread;
  return {cast(offset == 0 ? numbers : numbers + offset, dtype)};
}

Values bernoulli(const Call& c) {
  const Value chances = widened(c[0]);
  const Value hits = less(drawn(c, Op::RandomUniformLike, chances, chances.dtype()), chances);
  return {cast(hits, c.dtype("dtype").value_or(c[0].dtype()))};
}

Values multinomial(const Call& c) {
  Attributes attributes = c.attributes;
  attributes.set("dtype", c.dtype("dtype").value_or(DType::I32));
  return emit_sized(Op::Multinomial, c.inputs, attributes);
}

// Before opset 10, the mask has the dtype of the data.
Values dropout(const Call& c) {
  constexpr int kBoolMaskOpset = 10;
  const Value x = c[0];
  const DType mask = c.opset < kBoolMaskOpset ? x.dtype() : DType::Bool;
  if (!c[2] || constant_number(c[2]) == 0 || (c[1] && constant_number(c[1]) == 0))
    return {x, c.wants(1) ? full(c.b, x.shape(), 1, mask) : Value()};
  return c.b.emit_typed(Op::Dropout, c.inputs, c.attributes, {x.type(), {mask, x.shape()}});
}

}  // namespace

void add_random_rules(Rules& rules) {
  rules.add("RandomNormal RandomUniform RandomNormalLike RandomUniformLike", random_numbers);
  rules.add("Bernoulli", bernoulli);
  rules.add("Multinomial", multinomial);
  rules.add("Dropout", dropout);
}

}  // namespace opcast::onnx
