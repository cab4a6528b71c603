#include "optimise/optimise.h"

namespace opcast {

void optimise(Graph& graph, const OptimiseOptions&, Diagnostics&) { remove_dead_nodes(graph); }

}  // namespace opcast
