// The outside of a compiled graph: its names, its weights and its metadata.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "driver/compile.h"
#include "legalise/narrow.h"
#include "support/json_text.h"

namespace opcast {

// Refuses inputs and outputs that no runtime takes, and settles the opaque nodes. Throws
// UnsupportedError if no later pass could work on the graph.
void settle_graph(Graph& graph, const CompileOptions& options, Diagnostics& diagnostics);

// Gives the first inputs and outputs these names. Throws UsageError if there are too many names,
// or if one is used twice.
void rename_boundary(Graph& graph, const Strings& input_names, const Strings& output_names);

// Turns the inputs that stand for weights back into named constants.
void close_weights(Graph& graph, const std::map<std::string, Tensor>& weights);

// The ranges of values that the options and the input specs declare.
InputRanges declared_ranges(const Graph& graph, const CompileOptions& options);

// {"batch":[0,null]}
JsonText axis_ranges_json(const Graph& graph);

// Gives the outputs' dynamic axes the names or sizes that their source declared. No pass may
// follow.
void label_output_axes(Graph& graph);

// Whether the target runs the operators of a domain besides ONNX's own.
bool lists_domain(const Target& target, const std::string& domain);

// Records the notes, and the sizes that the dynamic axes were captured for.
void record_assumptions(Graph& graph, const std::vector<Note>& notes);

}  // namespace opcast
