// Chooses the front end for a file.
#pragma once

#include <string>

#include "driver/front_end.h"

namespace opcast {

// Opens an ONNX file, a .pt2 or a TorchScript archive. `model` picks one of several in a .pt2.
FrontEnd open_model(const std::string& path, const std::string& model = {});

// The file itself, and then those that hold its external data.
Strings files_of_model(const std::string& path);

}  // namespace opcast
