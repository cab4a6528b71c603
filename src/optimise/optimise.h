// Makes a lowered graph smaller and faster, without regard to opset or target.
#pragma once

#include "ir/graph.h"
#include "support/diagnostics.h"

namespace opcast {

struct OptimiseOptions {
  // Whether spelled-out norms, GELU, attention and rotary embeddings become single nodes.
  bool recognise_fused_ops = true;
};

// The graph must have no builder at work. Results change by rounding at most.
void optimise(Graph& graph, const OptimiseOptions& options, Diagnostics& diagnostics);

}  // namespace opcast
