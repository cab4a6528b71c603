// How a bundle's runtime computes a size: see "An expression is" in docs/bundle-format.md.
#pragma once

#include "ir/graph.h"
#include "support/json_text.h"

namespace opcast {

// `dim` as JSON, in terms of the operands of the Op::Sizes node `sizes`.
JsonText size_expression(const Node& sizes, const Dim& dim);

}  // namespace opcast
