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
  // It reads neither the target nor the opset. If no earlier pass does, one run serves them all.
  bool suits_any_target = false;
};

// In the order in which they run.
std::span<const Pass> passes();

// The steps of `compile`, for a caller that shares some of them between compilations.
std::shared_ptr<const Target> target_of(const CompileOptions& options);
// The result refers to `options`.
FrontEndOptions front_end_options(const CompileOptions& options);
void run_passes(std::span<const Pass> some, const Compilation& compilation);
Compiled finish_compiling(std::unique_ptr<Graph> graph, std::span<const Pass> remaining,
                          const CompileOptions& options, Diagnostics& diagnostics);

}  // namespace opcast
