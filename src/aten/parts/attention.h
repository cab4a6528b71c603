// Scaled dot-product attention on tensors of any rank.
#pragma once

#include <optional>

#include "builder/ops.h"

namespace opcast {

struct AttentionOperands {
  Value query, key, value;  // [..., heads, length, features]; key and value may have fewer heads
  Value mask;               // null, bool (true where a key is seen) or added to the scores
  std::optional<double> scale;
  bool is_causal = false;
};

// A query that sees no key gives zeros.
Value attend(const AttentionOperands& operands);

// Its steps, for the ops that return one of them. All are in the compute type.
Value attention_scores(const AttentionOperands& operands);
Value masked_scores(Value scores, const AttentionOperands& operands);
Value attention_weights(Value masked);
Value weighted_values(Value weights, const AttentionOperands& operands);

// Between [batch, length, heads * features] and [batch, heads, length, features].
Value split_heads(Value x, const Dim& heads);
Value merge_heads(Value x);

}  // namespace opcast
