#include "aten/promotion.h"

#include <array>
#include <optional>

#include "builder/ops.h"
#include "formulas/default_dtype.h"

namespace opcast {
namespace {

int category(DType dtype) {
  return is_complex(dtype) ? 3 : is_float(dtype) ? 2 : dtype == DType::Bool ? 0 : 1;
}

DType real_part(DType complex) { return complex == DType::C128 ? DType::F64 : DType::F32; }

DType own_type(const Arg& operand) {
  switch (operand.kind()) {
    case Arg::Kind::Bool:
      return DType::Bool;
    case Arg::Kind::Int:
      return DType::I64;
    case Arg::Kind::Float:
      return DType::F64;
    case Arg::Kind::Complex:
      return DType::C128;
    default:
      return operand.tensor().dtype();
  }
}

// A weaker operand counts only if it is of a higher category.
std::optional<DType> combine(std::optional<DType> strong, std::optional<DType> weak) {
  if (!strong || !weak) return strong ? strong : weak;
  if (category(*weak) <= category(*strong)) return strong;
  if (is_complex(*weak) && is_float(*strong))
    return *strong == DType::F64 ? DType::C128 : DType::C64;
  return weak;
}

Value convert(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (is_complex(dtype) && is_complex(x.dtype()))
    return as_complex(cast(as_pairs(x), real_part(dtype)));
  if (is_complex(dtype)) {
    const Value real = cast(x, real_part(dtype));
    return as_complex(stack({real, full_like(real, 0)}, -1));
  }
  if (!is_complex(x.dtype())) return cast(x, dtype);
  if (dtype == DType::Bool) return reduce_any(cast(as_pairs(x), dtype), {-1});
  return cast(select(as_pairs(x), -1, 0), dtype);
}

}  // namespace

DType promote_types(DType a, DType b) {
  if (a == b) return a;
  require(!is_quantized(a) && !is_quantized(b), "a quantized type does not promote");
  if (is_complex(a) || is_complex(b)) {
    const auto is_double = [](DType dtype) { return dtype == DType::C128 || dtype == DType::F64; };
    return is_double(a) || is_double(b) ? DType::C128 : DType::C64;
  }
  if (category(a) != category(b)) return category(a) > category(b) ? a : b;
  if (byte_size(a) != byte_size(b)) return byte_size(a) > byte_size(b) ? a : b;
  return is_float(a) ? DType::F32 : DType::I16;  // float16 with bfloat16, or uint8 with int8
}

DType result_type(const Args& operands) {
  // Tensors with axes, 0-d tensors, Python scalars.
  std::array<std::optional<DType>, 3> by_strength;
  for (const Arg& operand : operands) {
    if (operand.is_none()) continue;
    DType dtype = own_type(operand);
    if (operand.is_scalar() && dtype == DType::F64) dtype = default_dtype();
    if (operand.is_scalar() && dtype == DType::C128) dtype = default_complex_dtype();
    auto& slot = by_strength.at(operand.is_scalar() ? 2 : operand.tensor().rank() == 0 ? 1 : 0);
    slot = slot ? promote_types(*slot, dtype) : dtype;
  }
  const auto result = combine(by_strength[0], combine(by_strength[1], by_strength[2]));
  if (!result) decline("it has no operand");
  return *result;
}

Value to_tensor(Builder& b, const Arg& operand, DType dtype) {
  require(!operand.is_none(), "a tensor argument is None");
  if (is_complex(dtype) && (operand.is_constant_number() || operand.is(Arg::Kind::Complex))) {
    return as_complex(b.constant(
        Tensor::from_floats(real_part(dtype), {2}, {operand.number(), operand.imaginary()})));
  }
  switch (operand.kind()) {
    case Arg::Kind::Bool:
    case Arg::Kind::Int:
      return operand.is_constant_number() ? b.integer(operand.integer(), dtype)
                                          : convert(b.size(operand.dim()), dtype);
    case Arg::Kind::Float:
    case Arg::Kind::Complex:
      return b.scalar(operand.number(), dtype);
    case Arg::Kind::RuntimeScalar:
      // item() widens to float64, which no target needs to see if the value is narrowed again.
      if (const Node* widening = operand.tensor().produced_by(Op::Cast)) {
        const Value narrow = widening->input(0);
        const bool is_exact = holds_exactly(operand.tensor().dtype(), narrow.dtype());
        if (is_float(dtype) && is_float(operand.tensor().dtype()) &&
            (is_exact || narrow.contents() != nullptr))
          return convert(narrow, dtype);
      }
      [[fallthrough]];
    default:
      return convert(operand.tensor(), dtype);
  }
}

Value to_tensor(Builder& b, const Arg& operand) { return to_tensor(b, operand, own_type(operand)); }

Values promoted(Builder& b, const Args& operands) {
  const DType dtype = result_type(operands);
  Values values;
  for (const Arg& operand : operands)
    values.push_back(operand.is_none() ? Value() : to_tensor(b, operand, dtype));
  return values;
}

Value as_complex(Value pairs) {
  require(pairs.rank() > 0 && !known_different(pairs.dim(-1), 2), "a complex number has two parts");
  require(pairs.dtype() == DType::F32 || pairs.dtype() == DType::F64,
          "complex numbers are float32 or float64 pairs");
  Type type = {pairs.dtype() == DType::F64 ? DType::C128 : DType::C64, pairs.shape()};
  type.shape.pop_back();
  return emit(Op::AsComplex, {pairs}, {}, type);
}

Value as_pairs(Value complex) {
  const Node* wrapper = complex.produced_by(Op::AsComplex);
  if (wrapper == nullptr) {
    decline("ONNX runtimes have no complex tensors, and this one is not computed inside the model",
            "pass torch.view_as_real of it, and call torch.view_as_complex in the model");
  }
  return wrapper->input(0);
}

}  // namespace opcast
