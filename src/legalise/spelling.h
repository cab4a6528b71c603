// The same node, as an older or newer opset writes it.
#pragma once

#include "targets/check.h"

namespace opcast {

// Declines if the opset cannot say what the node means. Whether the op exists at all, and on these
// dtypes, is for `find_violation` to tell.
OnnxNode spell(const Node& node, int opset);

// The op that `opset` writes in place of `op`.
inline Op spelled_op(Op op, int opset) {
  return op == Op::Upsample && opset == 10 ? Op::Resize : op;
}

}  // namespace opcast
