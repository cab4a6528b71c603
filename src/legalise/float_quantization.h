// For a target that lacks some kinds of quantisation, such as a zero point other than 0.
#pragma once

#include "legalise/legality.h"

namespace opcast {

// Computes in floats each DequantizeLinear that the target rejects, together with the constant or
// the QuantizeLinear before it. The values are the same, and no integer tensor is left between.
void simulate_rejected_quantization(Graph& graph, const Legality& legality,
                                    Diagnostics& diagnostics);

}  // namespace opcast
