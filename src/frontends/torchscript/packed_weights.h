// The native objects that hold a quantized layer's weights. Here each is a tuple of its parts, in
// the order that aten/parts/quantization.h gives.
#pragma once

#include <string>

#include "frontends/torchscript/machine.h"

namespace opcast::script {

// From what was pickled for "torch.classes.quantized.Conv2dPackedParamsBase" and its kin. Any other
// native class gives a Broken.
Datum restore_packed_weights(Machine& machine, const std::string& type, const Datum& state);

}  // namespace opcast::script
