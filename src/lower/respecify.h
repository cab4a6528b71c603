// Applies the user's input specs to an exported program.
#pragma once

#include <vector>

#include "read/input_spec.h"
#include "torch/exported_program.h"

namespace opcast {

// Renames inputs and axes, pins axes, and makes axes of one name equal. Throws UsageError for a
// spec that does not describe its input, and UnsupportedError for an axis that capture fixed.
ExportedProgram respecify(ExportedProgram program, const std::vector<InputSpec>& specs);

}  // namespace opcast
