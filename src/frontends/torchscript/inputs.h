// A method's arguments, made from the user's input specs.
#pragma once

#include <vector>

#include "driver/input_spec.h"
#include "formats/pickle.h"
#include "frontends/torchscript/front_end.h"
#include "frontends/torchscript/interpreter.h"

namespace opcast::script {

struct ModelInputs {
  Data arguments;       // all but the receiver
  TensorIds optionals;  // the payloads of those that may be None
};

// Adds the graph's inputs: one for each tensor or run-time number, nested ones depth first.
// `traced` has the examples that a trace recorded, or is null. Throws UsageError.
ModelInputs add_inputs(Interpreter& interpreter, const Function& method, const Pickled* traced,
                       const InputLayouts& layouts);

}  // namespace opcast::script
