// The passes of --precision and --quantize, for the list in driver/passes.cpp.
#pragma once

#include "driver/passes.h"

namespace opcast {

void widen_floats_pass(const Compilation& c);
// It first gives their form to the weights that came quantised, whatever the options are.
void halve_floats_pass(const Compilation& c);
// It also records the options in the metadata key "opcast.precision", which `verify` reads.
void quantise_pass(const Compilation& c);

}  // namespace opcast
