// Reads what torch.export.save wrote, from torch 2.1 on.
#pragma once

#include <string>
#include <vector>

#include "aten/exported_program.h"
#include "formats/archive.h"

namespace opcast {

// The programs in the archive. The containers before torch 2.8 hold one, called "model".
std::vector<std::string> pt2_model_names(const Archive& archive);

// `model` may be empty if there is only one; otherwise that is a UsageError which lists them.
// Throws FormatError for a damaged file, and UnsupportedError for what opcast cannot represent.
ExportedProgram read_pt2(const Archive& archive, const std::string& model = {});

}  // namespace opcast
