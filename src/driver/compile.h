// The pipeline from a front end to a graph that is ready for write/write.h.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "driver/front_end.h"
#include "driver/opaque.h"
#include "ir/graph.h"
#include "precision/options.h"
#include "precision/weight_errors.h"

namespace opcast {

class Target;

struct FinishedPass {
  std::string_view name;
  const Graph& graph;
  double seconds;
};

struct CompileOptions {
  std::optional<int> opset;
  std::string target = "onnxruntime";           // a name or a profile file
  std::shared_ptr<const Target> loaded_target;  // if set, `compile_graph` uses it instead
  FrontEndOptions front_end;
  Strings input_names, output_names;  // for the first so many
  bool int32 = false;
  std::map<std::string, Interval> input_ranges;  // besides those in the input specs
  bool strict = false;
  bool fallthrough = false;
  bool optimise = true;
  bool suggest_opset = true;  // after a refusal, by compiling at the other opsets
  // If false, each weight stays a named Constant with the model's values, for the writer's
  // `export_params` and `keep_initializers_as_inputs`.
  bool fold_weights = true;
  CustomNodes custom_nodes;
  PrecisionOptions precision;
  // Called after each of `pass_names()`.
  std::function<void(const FinishedPass&)> after_pass;
};

// The graph's metadata has the notes, the axes' ranges, and "opcast.mutated_inputs" and
// "opcast.states": JSON lists of the names whose new values follow the model's own outputs.
struct Compiled {
  std::unique_ptr<Graph> graph;
  std::shared_ptr<const Target> target;
  int opset = 0;
  std::vector<Note> notes;
  WeightErrors weight_errors;  // complete once the graph has been written
};

// "lower", which is the front end, and then the names of driver/passes.h.
Strings pass_names();

// Throws UnsupportedError with every refusal, each naming the lowest opset that works, if any.
Compiled compile(const FrontEnd& model, const CompileOptions& options);

// The two halves of `compile`. The first leaves what it cannot lower as Op::Opaque nodes.
std::unique_ptr<Graph> lower_model(const FrontEnd& model, const CompileOptions& options,
                                   Diagnostics& diagnostics);
Compiled compile_graph(std::unique_ptr<Graph> graph, const CompileOptions& options,
                       Diagnostics& diagnostics);

// The lowest opset at which `compile` succeeds, whatever `options.opset` is.
std::optional<int> lowest_opset(const FrontEnd& model, const CompileOptions& options);

}  // namespace opcast
