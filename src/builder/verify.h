// Checks what every pass may assume.
#pragma once

#include "ir/graph.h"

namespace opcast {

// Each value is defined once, before its uses and in their scope; regions fit their nodes; and
// each result's dtype and rank, and any static size, agree with inference. Throws InternalError.
// The message starts with `when`.
void verify_graph(const Graph& graph, const std::string& when = {});

}  // namespace opcast
