// The parts of a model that --keep-precision names.
#pragma once

#include "ir/graph.h"

namespace opcast {

// Whether a pattern matches the node's module, or a module that holds it. A graph from an ONNX file
// may know its modules only from the names of its nodes and weights, so those count too.
bool is_kept(const Node& node, const Strings& patterns);

// Throws UsageError for a pattern that matches nothing.
void check_patterns_match(const Graph& graph, const Strings& patterns);

}  // namespace opcast
