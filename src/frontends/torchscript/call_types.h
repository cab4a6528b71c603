// TorchScript records no types, so a call can be left to PyTorch only if PyTorch is there to ask.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "aten/exported_program.h"
#include "aten/schema.h"

namespace opcast {

struct CallTypes {
  std::string schema;  // as torch prints it
  std::vector<ExportedValue> results;
};

// `op` names its overload if that is known. Tensors are Values. Gives nothing if the call fails.
using CallTyper =
    std::function<std::optional<CallTypes>(const std::string& op, const NamedArgs& arguments)>;

}  // namespace opcast
