// Reads what torch.jit.save wrote, from torch 1.6 on.
#pragma once

#include <map>
#include <string>

#include "aten/lowering.h"
#include "formats/archive.h"
#include "frontends/torchscript/call_types.h"
#include "tensor/tensor.h"

namespace opcast {

// Tensors that stand in for the archive's, by the attribute's path: "encoder.0.weight".
using LiveWeights = std::map<std::string, Tensor>;

// Throws FormatError for a damaged file.
FrontEnd torchscript_front_end(const Archive& archive, LiveWeights live_weights = {},
                               CallTyper typer = {});

}  // namespace opcast
