// Reads a safetensors file: a JSON header that names each tensor's place, and then the bytes.
#pragma once

#include <map>
#include <string>

#include "tensor/tensor.h"

namespace opcast {

// Only the header is read, and each tensor stays a recipe. Throws FormatError, which calls the
// file `label`.
std::map<std::string, Tensor> read_safetensors(const StoragePtr& file, const std::string& label);

}  // namespace opcast
