#include "aten/parts/numerics.h"

#include <utility>

namespace opcast {

Rule float_formula(std::function<Value(Value)> formula) {
  return [formula = std::move(formula)](const Call& c) -> Arg {
    const Value x = c.self();
    return cast(formula(widened(x)), floating_type(x.dtype()));
  };
}

Rule float_formula2(std::function<Value(Value, Value)> formula) {
  return [formula = std::move(formula)](const Call& c) -> Arg {
    const DType result = floating_type(result_type({c.at(0), c.at(1)}));
    const Value a = widened(to_tensor(c.builder(), c.at(0), result));
    const Value b = widened(to_tensor(c.builder(), c.at(1), result));
    return cast(formula(a, b), result);
  };
}

DType dtype_or(const Call& c, DType otherwise) {
  return c.has("dtype") ? c["dtype"].dtype() : otherwise;
}

bool is_number(const Arg& arg, double number) {
  return arg.is_constant_number() && arg.number() == number;
}

Value scaled(Value x, const Arg& factor) {
  if (factor.is_none() || is_number(factor, 1)) return x;
  const Value by = to_tensor(x.builder(), factor, x.dtype());
  return x.dtype() == DType::Bool ? logical_and(x, by) : x * by;
}

}  // namespace opcast
