// Finds the user's source line and module in the metadata of a .pt2 node.
#pragma once

#include "formats/json.h"
#include "support/diagnostics.h"

namespace opcast {

// Text that cannot be understood leaves its fields empty.
Origin pt2_origin(Json metadata);

}  // namespace opcast
