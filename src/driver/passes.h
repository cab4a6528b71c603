// The passes that take a front end's graph to one that can be written.
#pragma once

#include <span>
#include <string_view>

#include "driver/compile.h"

namespace opcast {

// What a pass works on.
struct Compilation {
  Graph& graph;
  const CompileOptions& options;
  const Target& target;
  int opset;
  Diagnostics& diagnostics;
  WeightErrors& weight_errors;
};

struct Pass {
  std::string_view name;
  void (*run)(const Compilation&);
  // The earlier passes go on after a refusal, so that one run lists them all. This one cannot.
  bool needs_legal_graph = false;
};

// In the order in which they run.
std::span<const Pass> passes();

}  // namespace opcast
