// The result types of ai.onnx.ml's operators, which converters of classical models do not declare.
#pragma once

#include <optional>

#include "frontends/onnx/call.h"

namespace opcast::onnx {

// Nothing for any other node. Declines if a result is a string or a map.
std::optional<Types> ml_result_types(const Call& c);

}  // namespace opcast::onnx
