// The graph in a .pt2 archive's JSON.
#pragma once

#include "aten/exported_program.h"
#include "formats/json.h"

namespace opcast {

ExportedGraph read_pt2_graph(Json graph, Json range_constraints);

// An argument that is a literal: no graph, and nothing that names a value.
ExportedArgument read_pt2_literal(Json argument);

}  // namespace opcast
