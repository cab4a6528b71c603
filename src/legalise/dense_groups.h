// A mixture of experts, for a target whose sizes cannot depend on the data.
#pragma once

#include "legalise/legality.h"

namespace opcast {

// Finds where the rows of a matrix are cut into groups at computed offsets, each group is
// multiplied by a matrix of its own, and the results are joined. If the target rejects those cuts,
// all rows go through every matrix, and each keeps the product of its group.
void compute_groups_densely(Graph& graph, const Legality& legality, Diagnostics& diagnostics);

}  // namespace opcast
