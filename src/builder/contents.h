// Follows the elements of short integer tensors through nodes, so that shape arithmetic folds.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace opcast {

// Whether values of this type can have `contents`.
bool can_hold_sizes(const Type& type);

// The elements of the node's only result, if they follow from its operands.
std::optional<Dims> compute_contents(const Node& node);

// The result of a comparison of sizes, if the symbols' ranges settle every element.
std::optional<Tensor> decide_comparison(const Node& node);

}  // namespace opcast
