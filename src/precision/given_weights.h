// Weights that came quantised, as from torchao, keep their integers and their size. Unlike
// --quantize, this changes no result by more than rounding.
#pragma once

#include "precision/precision.h"

namespace opcast {

// Gives each such weight a form that the target has. Where it has none, the weight becomes floats.
void spell_given_weights(const PrecisionJob& job);

}  // namespace opcast
