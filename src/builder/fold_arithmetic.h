// The part of constant folding that reads its operands and computes with them.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/graph.h"

namespace opcast {

// No operand or result that folding holds in memory is larger.
inline constexpr int64_t kMostComputedElements = int64_t{1} << 18;

// Each gives nothing if the op is not of its kind, and declines if the operands do not allow it.
std::optional<Tensor> fold_elementwise(const Node& node);
// Reductions, running sums and matrix products.
std::optional<Tensor> fold_accumulation(const Node& node);

// Declines if it is omitted or not constant.
const Tensor& constant_operand(const Node& node, size_t index);
Ints broadcast_sizes(const Ints& a, const Ints& b);
// Declines if a tensor of this shape has more than `limit` elements.
int64_t count_within(const Ints& shape, int64_t limit);

}  // namespace opcast
