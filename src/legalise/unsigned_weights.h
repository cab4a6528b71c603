// On x86 processors without VNNI, onnxruntime multiplies uint8 by int8 in pairs whose sum saturates
// at 16 bits, which can move a result by dozens of steps. Its kernels for two uint8 operands are
// exact.
#pragma once

#include "ir/graph.h"
#include "support/diagnostics.h"

namespace opcast {

// Adds 128 to the int8 weights of integer products, and to their zero points.
void make_weights_unsigned(Graph& graph, Diagnostics& diagnostics);

}  // namespace opcast
