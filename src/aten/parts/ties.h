// Which of several equal elements PyTorch's CPU kernels pick. They partition as quicksort does,
// which shuffles equal elements in a way that depends only on the data. All work on the last axis.
#pragma once

#include "builder/ops.h"

namespace opcast {

// The indices that `mode` sorts by.
Value mode_order(Value rows);
// For integers, and where they can be repeated, the indices that `topk` gives; otherwise null.
Value topk_order(Value rows, const Dim& count, bool largest);
// For integers and half types, indices of which the one at `place` is that of `kthvalue`.
Value kthvalue_order(Value rows, const Dim& place);

}  // namespace opcast
