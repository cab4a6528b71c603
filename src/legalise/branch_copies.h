// For a target on which a view inside an If keeps the outer tensor's memory after the run, so that
// the next run writes over that tensor.
#pragma once

#include "legalise/legality.h"

namespace opcast {

// Gives each side a copy of the outer values that it views or returns. Returns whether there were
// any Ifs.
bool copy_into_branches(Graph& graph, Diagnostics& diagnostics);

}  // namespace opcast
