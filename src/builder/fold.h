// Computes a node whose operands are all constant.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace opcast {

// One tensor for each output, or nothing if the op has no evaluator or the result would grow past
// the budget. Moving or casting a weight stays lazy, and reads no data.
std::optional<std::vector<Tensor>> fold_constants(const Node& node);

}  // namespace opcast
