// Names a program's outputs after the keys and fields of the structure that it returns.
#pragma once

#include <string>
#include <vector>

#include "formats/json.h"

namespace opcast {

// One name for each leaf of the serialised pytree, such as "logits" or "output_1_boxes".
// The name of an output that is returned on its own is empty.
std::vector<std::string> pt2_output_names(const std::string& out_spec, Json namedtuple_fields);

}  // namespace opcast
