// Constants, casts, arithmetic and activations.
#include <algorithm>

#include "formulas/numerics.h"
#include "frontends/onnx/importer.h"

namespace opcast::onnx {
namespace {

Values constant(const Call& c) {
  if (c.bound.size() != 1 || c.attributes.empty()) throw IllTyped("it needs exactly one value");
  const Attribute& value = c.attributes.begin()->second;
  switch (value.kind()) {
    case Attribute::Kind::Tensor:
      return {c.b.constant(value.as_tensor(), c.node.outputs.front())};
    case Attribute::Kind::Int:
      return {c.b.integer(value.as_int())};
    case Attribute::Kind::Ints:
      return {c.b.ints(value.as_ints())};
    case Attribute::Kind::Float:
      return {c.b.scalar(value.as_float(), DType::F32)};
    case Attribute::Kind::Floats: {
      const Floats& numbers = value.as_floats();
      return {c.b.constant(Tensor::from_floats(DType::F32, {std::ssize(numbers)}, numbers))};
    }
    default:
      decline_type("its value", "string");
  }
}

DType cast_target(const Call& c) {
  if (c.node.op_type == "CastLike") return c[1].dtype();
  if (const std::optional<DType> to = c.dtype("to")) return *to;
  throw IllTyped("it casts to no type");
}

Values convert(const Call& c) {
  const DType to = cast_target(c);
  if (!is_float8(to) || c[0].dtype() == to) return {cast(c[0], to)};
  if (!c.flag("saturate", true)) return {unary(Op::Cast, c[0], {{"to", to}, {"saturate", 0}})};
  // Folding a cast does not saturate, and running one does.
  const double limit = highest_float(to);
  return {cast(c[0].constant() ? clamp(widened(c[0]), -limit, limit) : c[0], to)};
}

Values reinterpret(const Call& c) {
  const DType to = cast_target(c);
  if (byte_size(to) != byte_size(c[0].dtype())) throw IllTyped("its types differ in width");
  if (to == c[0].dtype() || (!is_float(to) && !is_float(c[0].dtype()))) return {cast(c[0], to)};
  return {unary(Op::BitCast, c[0], {{"to", to}})};
}

Value pairwise(Op op, const Values& operands) {
  if (operands.empty()) throw IllTyped("it has no inputs");
  Value result = operands.front();
  for (size_t i = 1; i < operands.size(); ++i) result = emit(op, {result, operands[i]});
  return result;
}

// The exponent may have another dtype than the base, whose dtype the result has.
Values power(const Call& c) {
  const DType base = c[0].dtype();
  const DType exponent = c[1].dtype();
  const DType common = base == exponent                         ? base
                       : is_integer(base) && is_float(exponent) ? DType::F64
                       : c[1].constant() && exponent == DType::I64 && !is_half(base)
                           ? base
                           : compute_type(base);
  return {cast(pow(cast(c[0], common), cast(c[1], common)), base)};
}

// From opset 28, signed integers and counts that are out of range have PyTorch's meaning.
Values shift(const Call& c) {
  constexpr int kSignedOpset = 28;
  if (c.opset < kSignedOpset) return as_written(c);
  const bool is_left = c.attributes.at("direction").as_string() == "LEFT";
  return {emit(is_left ? Op::ShiftLeft : Op::ShiftRight, c.inputs)};
}

Values clip(const Call& c) {
  const auto bound = [&](size_t index, const char* name) {
    const Attribute* given = c.attributes.find(name);
    return given != nullptr ? c.b.scalar(given->as_float(), c[0].dtype()) : as_scalar(c[index]);
  };
  return {emit(Op::Clip, {c[0], bound(1, "min"), bound(2, "max")})};
}

// PyTorch's exporter compares the sizes that it gives to Expand with -1.
Values equality(const Call& c) {
  const Dims* sizes = c[0].contents();
  const Dims* others = c[1].contents();
  if (sizes == nullptr || others == nullptr || c[0].type() != c[1].type()) return as_written(c);
  Ints answers;
  for (size_t i = 0; i < sizes->size(); ++i) {
    std::optional<bool> answer = decide_equal((*sizes)[i], (*others)[i]);
    if (known_lt((*others)[i], 0) && c.importer.known_sizes().is_axis((*sizes)[i])) answer = false;
    if (!answer) return as_written(c);
    answers.push_back(*answer ? 1 : 0);
  }
  return {c.b.constant(Tensor::from_ints(DType::Bool, static_values(c[0].shape()), answers))};
}

Values shrink(const Call& c) {
  const Value x = widened(c[0]);
  const double bias = c.attributes.float_or("bias", 0);
  const double limit = c.attributes.float_or("lambd", 0.5);
  return {
      cast(where(less(x, -limit), x + bias, where(greater(x, limit), x - bias, 0)), c[0].dtype())};
}

Value swish(const Call& c) {
  return c[0] * unary(Op::Sigmoid, c[0] * c.attributes.float_or("alpha", 1));
}

// Before opset 13, all axes from `axis` on count as one.
Value on_one_axis(const Call& c, const std::function<Value(Value, int64_t)>& apply) {
  constexpr int kOneAxisOpset = 13;
  const Value x = c[0];
  const int64_t axis = c.axis(c.opset < kOneAxisOpset ? 1 : -1, x.rank());
  const Dim later = product({x.shape().begin() + axis + 1, x.shape().end()});
  if (c.opset >= kOneAxisOpset || later == 1) return apply(x, axis);
  return reshape(apply(unary(Op::Flatten, x, {{"axis", axis}}), 1), x.shape());
}

Values softmax(const Call& c) {
  return {on_one_axis(c, [&](Value x, int64_t axis) {
    return unary(c.op(), x, {{"axis", axis}});
  })};
}

Values hardmax(const Call& c) {
  return {on_one_axis(c, [&](Value x, int64_t axis) {
    const Value first = unary(Op::ArgMax, x, {{"axis", axis}, {"keepdims", 1}});
    return cast(equal(first, iota_along(c.b, x.dim(axis), axis, x.rank())), x.dtype());
  })};
}

}  // namespace

void add_elementwise_rules(Rules& rules) {
  rules.add(
      "Abs Neg Sign Reciprocal Sqrt Exp Log Erf Floor Ceil Round Sin Cos Tan Asin Acos Atan Sinh "
      "Cosh Tanh Asinh Acosh Atanh Not BitwiseNot IsNaN IsInf Relu LeakyRelu PRelu Elu Selu Celu "
      "Sigmoid HardSigmoid HardSwish Softplus Softsign Mish Gelu Add Sub Mul Div Mod And Or Xor "
      "BitwiseAnd BitwiseOr BitwiseXor Less LessOrEqual Greater GreaterOrEqual Where",
      as_written);
  rules.add("Identity", [](const Call& c) { return Values{c[0]}; });
  rules.add("Constant", constant);
  rules.add("Cast CastLike", convert);
  rules.add("BitCast", reinterpret);
  rules.add("Min Max", [](const Call& c) { return Values{pairwise(c.op(), c.inputs)}; });
  rules.add("Sum", [](const Call& c) { return Values{pairwise(Op::Add, c.inputs)}; });
  rules.add("Mean",
            [](const Call& c) { return Values{pairwise(Op::Add, c.inputs) / c.inputs.size()}; });
  rules.add("Pow", power);
  rules.add("BitShift", shift);
  rules.add("Clip", clip);
  rules.add("Equal", equality);
  rules.add("Log1p",
            [](const Call& c) { return Values{cast(log_one_plus(widened(c[0])), c[0].dtype())}; });
  rules.add("Expm1",
            [](const Call& c) { return Values{cast(exp_minus_one(widened(c[0])), c[0].dtype())}; });
  rules.add("Shrink", shrink);
  rules.add("ThresholdedRelu", [](const Call& c) {
    return Values{where(greater(c[0], c.attributes.float_or("alpha", 1)), c[0], 0)};
  });
  rules.add("Swish", [](const Call& c) { return Values{swish(c)}; });
  rules.add("SwiGLU", [](const Call& c) { return Values{emit(Op::Mul, {swish(c), c[1]})}; });
  rules.add("GeGLU", [](const Call& c) {
    const Value gate = unary(Op::Gelu, widened(c[0]), c.only({"approximate"}));
    return Values{cast(gate * widened(c[1]), c[0].dtype())};
  });
  rules.add("Softmax LogSoftmax", softmax);
  rules.add("Hardmax", hardmax);
}

}  // namespace opcast::onnx
