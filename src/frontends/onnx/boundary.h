// The outside of a file's graph: its inputs as the user's specs change them, its outputs and its
// metadata.
#pragma once

#include <vector>

#include "driver/input_spec.h"
#include "frontends/onnx/importer.h"

namespace opcast::onnx {

// A value for each input of the file, which is null for one that keeps its initializer. Throws
// UsageError for a spec that fits no input.
Values add_inputs(const Model& model, const std::vector<InputSpec>& specs, Builder& b,
                  Importer& importer);

void add_outputs(const Model& model, const Values& results, const Importer& importer, Graph& graph);

}  // namespace opcast::onnx
