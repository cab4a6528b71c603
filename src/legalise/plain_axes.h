// Computes a node on tensors of an ordinary rank, for targets that take only some ranks.
#pragma once

#include "builder/ops.h"

namespace opcast {

// The same results from nodes of one to four axes, between reshapes. None if there is no such form.
Values on_plain_axes(Builder& b, const Node& node);

// Does that to each node that touches a tensor of more than `highest_rank` axes. The reshapes of
// neighbours cancel, so such a tensor stays only where a node without a plain form needs it.
void lower_ranks(Graph& graph, int64_t highest_rank, Diagnostics& diagnostics);

}  // namespace opcast
