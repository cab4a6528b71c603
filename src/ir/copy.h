// Copies a graph, so that several pipelines can go on from one.
#pragma once

#include <memory>

#include "ir/graph.h"

namespace opcast {

// The two share their tensors and origins, which never change. No builder may be at work on it.
std::unique_ptr<Graph> copy_graph(Graph& graph);

}  // namespace opcast
