// Chooses the front end for a file.
#pragma once

#include <string>

#include "driver/front_end.h"

namespace opcast {

// Opens a .pt2 or TorchScript archive. `model` picks one of several in a .pt2.
FrontEnd open_model(const std::string& path, const std::string& model = {});

}  // namespace opcast
