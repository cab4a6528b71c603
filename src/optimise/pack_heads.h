// ONNX's Attention can split and merge the heads itself, which saves eight nodes and four copies in
// each layer. The IR keeps to four axes, so this runs once the legaliser has kept the op.
#pragma once

#include "ir/graph.h"
#include "support/diagnostics.h"

namespace opcast {

// For a legalised graph whose target takes Attention and RotaryEmbedding with three axes. Inference
// no longer understands the result.
void pack_attention_heads(Graph& graph, Diagnostics& diagnostics);

}  // namespace opcast
