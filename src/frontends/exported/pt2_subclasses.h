// A weight may be a tensor subclass that wraps plain tensors, as torchao's quantised weights are.
// The graph takes those out with a call, and computes with them.
#pragma once

#include <functional>
#include <string>

#include "aten/exported_program.h"

namespace opcast {

// Whether the graph does nothing with this input but take out its inner tensors.
bool is_only_unwrapped(const ExportedGraph& graph, const std::string& input);

// Replaces each such call by a weight of its own, named "WEIGHT.ATTRIBUTE". The wrappers must be
// Baked inputs with their PyTorch names. `find` takes such a name and the attribute.
void unwrap_subclasses(ExportedProgram& program,
                       const std::function<Tensor(const std::string&, const std::string&)>& find);

}  // namespace opcast
