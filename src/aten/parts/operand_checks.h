// The checks that PyTorch makes of a call's tensors when it runs the call. A TorchScript file has
// not been through them, and rules take them for granted.
#pragma once

#include "aten/rule.h"

namespace opcast {

// Declines if a tensor is missing, if an index is not an integer, or if an op that does not promote
// has operands of several dtypes.
void check_operands(const Call& call);

}  // namespace opcast
