// For a target that takes float32 tensors and computes them in float16.
#pragma once

#include <optional>

#include "ir/graph.h"
#include "targets/target.h"

namespace opcast {

// Moves the constants that float16 cannot hold, such as masks and epsilons, to the nearest that
// serve the same end. Run it on a legal graph, since rewrites bring such constants of their own.
void fit_constants_to_float16(Graph& graph, const Target& target, Diagnostics& diagnostics);

// For a function that in float16 is constant beyond some bounds, those bounds. A kernel that works
// from a table may give anything out there.
struct Reach {
  std::optional<double> low, high;
};
std::optional<Reach> float16_reach(Op op);

}  // namespace opcast
