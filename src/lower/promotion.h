// PyTorch's type promotion, in one place.
#pragma once

#include "build/builder.h"
#include "torch/arg.h"

namespace opcast {

// torch.promote_types.
DType promote_types(DType a, DType b);
// torch.result_type over tensors and Python scalars; None is skipped.
DType result_type(const Args& operands);
// float32 for integers and bools, as in true division and the transcendental functions.
DType floating_type(DType dtype);
// What PyTorch computes in: float32 for the half types, else the type itself.
DType compute_type(DType dtype);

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
