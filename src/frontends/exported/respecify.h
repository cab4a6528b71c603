// Applies the user's input specs to an exported program.
#pragma once

#include <vector>

#include "aten/exported_program.h"
#include "driver/input_spec.h"

namespace opcast {

// Renames inputs and axes, pins axes, and makes axes of one name equal. Throws UsageError for a
// spec that does not describe its input, and UnsupportedError for an axis that capture fixed.
ExportedProgram respecify(ExportedProgram program, const std::vector<InputSpec>& specs);

}  // namespace opcast
