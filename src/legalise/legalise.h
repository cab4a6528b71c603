// Turns IR that may use any op on any dtype into the nodes that one opset and one target accept.
// Call the three in order. Op::Opaque and Op::Custom pass through all of them.
#pragma once

#include "ir/graph.h"
#include "targets/target.h"

namespace opcast {

// Rewrites each node that has no legal spelling, and records a refusal for each that stays so. No
// other builder may be at work on the graph.
void legalise(Graph& graph, const Target& target, int opset, Diagnostics& diagnostics);

// Gives each node the operands and attributes of its ONNX namesake at `opset`. The graph is then
// for the writer only: inference no longer understands it.
void spell_for_opset(Graph& graph, const Target& target, int opset);

// Checks a spelled graph against the tables alone. Throws InternalError.
void verify_legal(const Graph& graph, const Target& target, int opset);

}  // namespace opcast
