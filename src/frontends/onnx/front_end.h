// The front end for ONNX files.
#pragma once

#include <string>

#include "driver/front_end.h"

namespace opcast {

// Reads the graph now, and the weights when they are written. `path` names the file in messages
// and locates its external data; with an empty one it can have none. Throws FormatError.
FrontEnd onnx_front_end(StoragePtr bytes, const std::string& path);

// The files that hold its external data.
Strings onnx_data_files(StoragePtr bytes, const std::string& path);

}  // namespace opcast
