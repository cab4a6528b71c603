// Tells model files apart by their content.
#pragma once

#include <cstdint>
#include <string>

#include "formats/archive.h"

namespace opcast {

enum class ModelFormat : uint8_t { Pt2, TorchScript };

struct ModelFile {
  ModelFormat format;
  Archive archive;
};

// Goes by the first bytes. An ONNX file is no archive, so ask this before `identify`.
bool is_onnx_file(const std::string& path);

// Anything else is a FormatError that says what the file is instead, and what to do next.
ModelFile identify(const std::string& path);
// `label` stands for the file in messages.
ModelFile identify(StoragePtr bytes, const std::string& label);

}  // namespace opcast
