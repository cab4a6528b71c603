// Sorts items onto two sides so that the fewest groups have members on both. With nodes as the
// items, and each value's producer and users as a group, that places the fewest casts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace opcast {

enum class Side : uint8_t { Free, Wide, Narrow };

// Replaces each Free by a side. Where it makes no difference, that is Narrow.
void cut_fewest_groups(std::vector<Side>& sides, const std::vector<std::vector<size_t>>& groups);

}  // namespace opcast
