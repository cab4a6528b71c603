// The stage that changes the types of a graph's floats and weights.
#pragma once

#include "ir/graph.h"
#include "precision/calibration.h"
#include "precision/options.h"
#include "precision/weight_errors.h"
#include "targets/target.h"

namespace opcast {

struct PrecisionJob {
  Graph& graph;
  const PrecisionOptions& options;
  const Target& target;
  int opset;
  Diagnostics& diagnostics;
  ProbeRunner run_probe;  // empty without calibration data
  WeightErrors& errors;
};

// Turns the half types that were not asked for into float32. It comes before the optimiser, which
// can do more in float32. Throws UsageError for a pattern that matches no module.
void widen_floats(const PrecisionJob& job);

// Turns float32 into the half type that was asked for, wherever that is safe.
void halve_floats(const PrecisionJob& job);

// Declines if the target or the opset cannot run the mode, and names one that it can.
void quantise(const PrecisionJob& job);

}  // namespace opcast
