// For a target that checks the sizes on both sides of an If, also on the one that does not run.
#pragma once

#include "legalise/legality.h"

namespace opcast {

// Inside an If, operands may fit each other only because of its condition. Those are cut or
// stretched to the sizes that their node needs, which changes nothing on the side that runs.
// Returns whether there were any.
bool fit_sizes_in_branches(Graph& graph, Diagnostics& diagnostics);

}  // namespace opcast
