// The graph in a .pt2 archive's JSON.
#pragma once

#include "read/json.h"
#include "torch/exported_program.h"

namespace opcast {

ExportedGraph read_pt2_graph(Json graph, Json range_constraints);

// An argument that is a literal: no graph, and nothing that names a value.
ExportedArgument read_pt2_literal(Json argument);

}  // namespace opcast
