// A typical call of each op (tools/generate_op_samples.py), as a model that can be compiled.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "aten/lowering.h"

namespace opcast::cli {

// The samples' text, by the op's name without its overload.
std::map<std::string, std::string_view> op_samples();

// The other dtypes on which PyTorch runs the call.
std::vector<DType> other_dtypes(std::string_view sample);

// Every tensor is an input. `dtype` replaces that of the first, wherever it occurs.
FrontEnd sample_model(std::string_view sample, std::optional<DType> dtype = std::nullopt);

}  // namespace opcast::cli
