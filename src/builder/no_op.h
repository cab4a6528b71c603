// Recognises nodes that change nothing.
#pragma once

#include "ir/graph.h"

namespace opcast {

// An existing value that always equals the node's only result, bit for bit; or null.
Value unchanged_operand(const Node& node);

}  // namespace opcast
