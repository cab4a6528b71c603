#include "aten/parts/complex_parts.h"

namespace opcast {

DType real_type(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == DType::C128 ? DType::F64 : DType::F32;
}

DType complex_type(DType dtype) {
  return real_type(dtype) == DType::F64 ? DType::C128 : DType::C64;
}

ComplexParts parts_of(Value z) {
  if (!is_complex(z.dtype())) return {z, full_like(z, 0)};
  const Value pairs = as_pairs(z);
  // A chain of complex ops joins the parts only at its end.
  const Node* joined = pairs.produced_by(Op::Concat);
  if (joined != nullptr && joined->inputs.size() == 2 && joined->input(0).dim(-1) == 1) {
    return {squeeze(joined->input(0), {-1}), squeeze(joined->input(1), {-1})};
  }
  const Value re = select(pairs, -1, 0);
  return {re, select(pairs, -1, 1)};
}

Value from_parts(const ComplexParts& z) {
  const Dims shape = broadcast_shapes(z.re.shape(), z.im.shape());
  return as_complex(stack({expand(z.re, shape), expand(z.im, shape)}, -1));
}

Value conjugate(Value z) {
  if (!is_complex(z.dtype())) return z;
  const ComplexParts parts = parts_of(z);
  return from_parts({parts.re, -parts.im});
}

}  // namespace opcast
