// Reads what an attention mask means from the nodes that compute it.
#pragma once

#include <cstdint>
#include <optional>

#include "ir/graph.h"

namespace opcast {

// A query sees the keys up to its own position, unless they are padding.
struct DecoderMask {
  Value padding;                  // the graph's input [batch, keys], which is 0 at padding
  std::optional<int64_t> window;  // how many keys it sees at most, its own included
};

// Nothing unless the mask is exactly that at every size, for queries that follow `past` keys.
std::optional<DecoderMask> read_decoder_mask(Value mask, const Dim& past, const Dim& queries);

}  // namespace opcast
