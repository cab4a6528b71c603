// Copies a block of nodes into a graph of its own.
#pragma once

#include <memory>
#include <vector>

#include "ir/graph.h"

namespace opcast {

struct Segment {
  std::unique_ptr<Graph> graph;
  Values inputs;  // of the whole graph, one for each input of the segment
};

// Constants are copied in. Sizes are computed from the segment's own tensors where they can be;
// otherwise the tensor that has the size becomes an input.
Segment extract_segment(Graph& whole, const std::vector<const Node*>& nodes, const Values& outputs);

}  // namespace opcast
