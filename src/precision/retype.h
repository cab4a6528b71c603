// Changes the float types that nodes work in, and adds the casts that this needs.
#pragma once

#include <functional>
#include <optional>

#include "ir/graph.h"
#include "targets/dtype_set.h"

namespace opcast {

// Each function gives the new type for tensors that had one of `from`, or nothing to leave them.
struct Retyping {
  DTypeSet from;
  std::function<std::optional<DType>(const Node&)> of_node;
  std::function<std::optional<DType>(Value)> of_port;  // an input or an output of the graph
};

// Nothing is folded or merged; a rewrite by a Builder does that afterwards.
void retype(Graph& graph, const Retyping& retyping);

// Whether the node takes its operands in whatever float type they come.
bool takes_any_float(const Node& node);
// Whether ONNX allows only float32 for this operand, as for the scales of Resize.
bool takes_only_float32(const Node& node, size_t operand);
// Whether its types are not opcast's to choose, as with a custom node or a sequence.
bool has_fixed_types(const Node& node);

}  // namespace opcast
