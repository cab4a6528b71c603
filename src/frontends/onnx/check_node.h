// Holds a node of the file against ONNX's schema, so that rules and passes can rely on its form.
#pragma once

#include "frontends/onnx/call.h"

namespace opcast::onnx {

// Throws IllTyped.
void check_node(const Call& c);

}  // namespace opcast::onnx
