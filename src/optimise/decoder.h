// Fuses the parts of a text decoder into onnxruntime's own operators.
#pragma once

#include "ir/graph.h"
#include "support/diagnostics.h"

namespace opcast {

// Attention over a growing cache becomes GroupQueryAttention, and a residual sum and its norm
// become one node. What does not fit stays as it is. If each cache can then be one buffer for input
// and output, the graph's metadata gets the key "opcast.shared_cache".
void fuse_decoder(Graph& graph, Diagnostics& diagnostics);

}  // namespace opcast
