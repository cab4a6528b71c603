// Reads what torch.jit.save wrote, from torch 1.6 on.
#pragma once

#include <map>
#include <string>

#include "aten/layout.h"
#include "aten/lowering.h"
#include "formats/archive.h"
#include "frontends/torchscript/call_types.h"
#include "tensor/tensor.h"

namespace opcast {

// Tensors that stand in for the archive's, by the attribute's path: "encoder.0.weight".
using LiveWeights = std::map<std::string, Tensor>;

// How the example's tensors lie in memory, by their places among the input specs. The others are
// taken to be contiguous.
using InputLayouts = std::map<size_t, Layout>;

// Throws FormatError for a damaged file.
FrontEnd torchscript_front_end(const Archive& archive, LiveWeights live_weights = {},
                               CallTyper typer = {}, InputLayouts layouts = {});

}  // namespace opcast
