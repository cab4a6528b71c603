// Learns what values a graph's tensors take on the user's data, by having a copy of it run.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace opcast {

// Compiles a graph, and gives it to the Calibrator. Each output is named "watched.N.AXIS", where
// AXIS holds the channels, or is "all". The answer is a run of float64 numbers: the version, and
// for each output the lists of an Observation in their order, each after its length.
using ProbeRunner = std::function<std::string(std::unique_ptr<Graph> probe)>;

// Of the finite elements that a tensor had. All lists are empty if there were none.
struct Observation {
  Floats low, high;       // for each channel, or for the whole
  Floats mean_square;     // for each channel
  Floats levels, counts;  // a histogram of the whole

  bool empty() const { return low.empty(); }
};

struct Watch {
  Value value;
  std::optional<int64_t> channel_axis;
  bool wants_only_peak = false;  // the observation is then of the largest magnitude in each run
  Floats divisors;               // if given, one for each position along the last axis
};

Value divided_by_channel(Value x, Floats divisors);

// A value inside a branch or a loop cannot be watched, and its observation is empty.
std::vector<Observation> observe(Graph& graph, const std::vector<Watch>& watches,
                                 const ProbeRunner& run);

}  // namespace opcast
