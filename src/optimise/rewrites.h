// The optimiser's rewrites. Each looks back from one node, and returns a value to take the place of
// its result, or null to leave it. One that declines leaves the node too.
#pragma once

#include "builder/builder.h"
#include "optimise/survey.h"

namespace opcast {

// layout.cpp: runs of reshapes and transposes.
Value shorten_layout_chain(const Node& node);
Value join_transposes_across_rows(const Node& node);
Value hoist_layout_above_select(const Node& node, const Survey& survey);

// parts.cpp: taking tensors apart and putting them together.
Value simplify_slice(const Node& node, const Survey& survey);
Value simplify_concat(const Node& node);
Value simplify_gather(const Node& node);
Value simplify_gather_nd(const Node& node);

// elementwise.cpp
Value simplify_cast(const Node& node);
Value simplify_logic(const Node& node);
Value compare_positions(const Node& node);
Value postpone_expand(const Node& node);
Value choose_without_branching(const Node& node);

// weights.cpp: constant factors and offsets go into the weights before them.
Value fold_batch_norm(const Node& node, const Survey& survey);
Value fold_factor_or_offset(const Node& node, const Survey& survey);

// layers.cpp
Value simplify_bias(const Node& node);
Value unflatten_gemm(const Node& node);
Value fold_padding_into_conv(const Node& node);

// attention.cpp
Value simplify_attention(const Node& node);
Value recognise_attention(const Node& node);

// fused_ops.cpp and rotary.cpp: formulas that have an op of their own.
Value recognise_norm(const Node& node);
Value recognise_gelu(const Node& node);
Value recognise_rotary_embedding(const Node& node);

}  // namespace opcast
