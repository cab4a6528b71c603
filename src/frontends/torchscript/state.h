// What a module keeps between calls: attributes that it assigns and tensors that it writes to.
#pragma once

#include <functional>
#include <map>

#include "frontends/torchscript/loader.h"

namespace opcast::script {

struct StatefulCall {
  Machine& machine;
  const std::map<TensorId, Weight>& weights;
  size_t module_cells;  // the heap's size before the inputs were added
  // Runs the method. It may be called several times.
  std::function<Datum()> run;
};

// Each call of the file starts from the saved state; a change that a later call would see is noted.
Datum run_from_saved_state(const StatefulCall& call);

// The state becomes inputs and outputs.
Datum run_with_state_io(const StatefulCall& call);

}  // namespace opcast::script
