// PyTorch's type promotion, in one place.
#pragma once

#include "aten/arg.h"
#include "builder/builder.h"
#include "formulas/numerics.h"

namespace opcast {

// torch.promote_types.
DType promote_types(DType a, DType b);
// torch.result_type over tensors and Python scalars; None is skipped.
DType result_type(const Args& operands);

// A tensor or a Python scalar as a tensor of `dtype`.
Value to_tensor(Builder& b, const Arg& operand, DType dtype);
// The same in the operand's own type: bool, int64 or float64 for a scalar.
Value to_tensor(Builder& b, const Arg& operand);
// All operands in their result type. None gives a null Value.
Values promoted(Builder& b, const Args& operands);

// A complex tensor is carried as real pairs along a last axis of 2.
Value as_complex(Value pairs);
Value as_pairs(Value complex);

}  // namespace opcast
