// What the driver asks of a source of models. Each folder in frontends/ implements it.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "driver/input_spec.h"
#include "ir/graph.h"

namespace opcast {

struct FrontEndOptions {
  std::vector<InputSpec> inputs;
  std::string method = "forward";  // for a model with several entry points
  bool state_io = false;
  // Whether the opset and target have one. If not, an optional argument becomes a required input.
  std::function<bool()> has_optional_type = [] { return true; };
  // If set, weights are graph inputs, so that nothing folds them, and their data is put here.
  std::map<std::string, Tensor>* open_weights = nullptr;
  // Says why a call must stay whole, as an Op::Opaque node. It returns nothing for the others.
  std::function<std::optional<std::string>(const Origin&)> keep_opaque;
  // Whether nodes of this domain, which is not ONNX's own, may be written as they are.
  std::function<bool(const std::string&)> takes_domain;
};

// Builds a model's graph. The driver calls it again for each opset that it tries and each round of
// partitioning, so every call must number the origins alike. A call of the model that cannot be
// expressed becomes an Op::Opaque node, or a refusal in the diagnostics.
using FrontEnd = std::function<std::unique_ptr<Graph>(const FrontEndOptions&, Diagnostics&)>;

}  // namespace opcast
