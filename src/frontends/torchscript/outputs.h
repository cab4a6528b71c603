// A method's result, as outputs of the graph.
#pragma once

#include "frontends/torchscript/machine.h"

namespace opcast::script {

// Depth first, skipping None. An output inside a dict or a named tuple is named by its path.
void add_outputs(Machine& machine, const Datum& result);

}  // namespace opcast::script
