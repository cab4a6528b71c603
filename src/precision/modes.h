// The modes of --quantize. Each takes the weights that were found, and rewrites their layers.
#pragma once

#include "precision/activations.h"
#include "precision/forms.h"

namespace opcast {

// For a layer that goes on computing from floats.
StoredWeight store_weight_only(const PrecisionJob& job, const Abilities& target,
                               const Weight& weight, const ChannelSurvey& survey);

// Whatever its target, a file gets checked on x86 processors, where sums could otherwise saturate.
inline constexpr Grid kGridOfIntegerLayer = {.limits_pairs = true};

// The result of a product whose input is quantised at run time.
Value dynamic_product(const Node& node, const StoredWeight& stored);

void quantise_statically(const PrecisionJob& job, const Abilities& target,
                         const std::vector<Weight>& weights, const ChannelSurvey& survey);

}  // namespace opcast
