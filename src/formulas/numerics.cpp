#include "formulas/numerics.h"
#include "formulas/default_dtype.h"

namespace opcast {

DType floating_type(DType dtype) { return is_integer_or_bool(dtype) ? default_dtype() : dtype; }

DType compute_type(DType dtype) {
  return is_float(dtype) && byte_size(dtype) < 4 ? DType::F32 : dtype;
}

Value widened(Value x) { return cast(x, compute_type(floating_type(x.dtype()))); }

Value ordered(Value x) { return x.dtype() == DType::Bool ? cast(x, DType::I32) : x; }

Value size_like(Value x, const Dim& size) { return Operand(size).like(x); }

Value is_infinite(Value x) {
  return is_float(x.dtype()) ? unary(Op::IsInf, x) : full(x.builder(), x.shape(), 0, DType::Bool);
}

Value is_finite(Value x) {
  if (!is_float(x.dtype())) return full(x.builder(), x.shape(), 1, DType::Bool);
  return less(abs(x), kInfinity);
}

Value sign_bit(Value x) {
  if (!is_float(x.dtype())) return less(ordered(x), 0);
  // The reciprocal shows the sign of a zero, and never has the opposite sign to x.
  return less(x + 1.0 / x, 0);
}

Value copy_sign(Value magnitude, Value sign) {
  const Value one = Operand(1).like(magnitude);
  return abs(magnitude) * where(sign_bit(sign), -1, one);
}

Value truncate(Value x) { return where(less(x, 0), unary(Op::Ceil, x), floor(x)); }

Value square(Value x) { return x * x; }

Value log_one_plus(Value x) {
  // The second term puts back what rounding 1 + x lost. It is NaN just at -1 and infinity.
  const Value sum = x + 1;
  const Value lost = (x - (sum - 1)) / sum;
  return log(sum) + where(is_nan(lost), 0, lost);
}

Value exp_minus_one(Value x) { return unary(Op::Tanh, x * 0.5) * (exp(x) + 1); }

Value log_add_exp(Value a, Value b) {
  const Value gap = where(equal(a, b), 0, abs(a - b));  // equal infinities have no difference
  return maximum(a, b) + unary(Op::Softplus, -gap);
}

// Softplus is given no positive number, since some kernels overflow on a large one.
Value log_sigmoid(Value x) { return minimum(x, 0) - unary(Op::Softplus, -abs(x)); }

Value x_log_y(Value x, Value y) {
  return where(logical_and(equal(x, 0), logical_not(is_nan(y))), 0, x * log(y));
}

Value hypotenuse(Value a, Value b) {
  // Scaled by the longer side, so that no square overflows.
  const Value longer = maximum(abs(a), abs(b));
  const Value ratio = minimum(abs(a), abs(b)) / longer;
  const Value length = where(equal(longer, 0), 0, longer * sqrt(square(ratio) + 1));
  return where(logical_or(is_infinite(a), is_infinite(b)), kInfinity, length);
}

Value arc_tangent(Value y, Value x) {
  const Value rise = abs(y);
  const Value run = abs(x);
  // 0/0 counts as 0, and inf/inf as 1.
  const Value slope = where(equal(rise, run), cast(greater(rise, 0), y.dtype()), rise / run);
  const Value acute = unary(Op::Atan, slope);
  return copy_sign(where(sign_bit(x), kPi - acute, acute), y);
}

Value polynomial(Value x, const Floats& coefficients) {
  Value sum = Operand(coefficients.back()).like(x);
  for (size_t i = coefficients.size() - 1; i-- > 0;) sum = sum * x + coefficients[i];
  return sum;
}

Value matrix_product(Value a, Value b) {
  const Value product = matmul(a, b);
  const bool empty = a.numel() == 0 || b.numel() == 0;
  return empty ? full_like(product, 0) : product;
}

}  // namespace opcast
