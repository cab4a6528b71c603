#include "driver/interface.h"

#include <algorithm>
#include <set>

namespace opcast {
namespace {

// The metadata that lists mutated inputs names them, and so do their outputs.
void follow_renamed_input(Graph& graph, const Strings& before) {
  for (auto& [key, list] : graph.metadata) {
    if (key != "opcast.mutated_inputs") continue;
    Strings quoted;
    const Strings outputs = graph.output_names;
    for (size_t i = 0; i < before.size(); ++i) {
      if (list.find(json_quoted(before[i])) == std::string::npos) continue;
      const std::string& name = graph.body.parameters[i]->name;
      quoted.push_back(json_quoted(name));
      const auto output = std::ranges::find(outputs, before[i] + ".out");
      if (output != outputs.end()) graph.output_names[output - outputs.begin()] = name + ".out";
    }
    list = to_string(quoted);
  }
}

}  // namespace

void rename_boundary(Graph& graph, const Strings& input_names, const Strings& output_names) {
  const Values& inputs = graph.body.parameters;
  if (input_names.size() > inputs.size()) {
    throw UsageError(cat("there are ", input_names.size(), " input names, and the model has ",
                         inputs.size(), " inputs"));
  }
  if (output_names.size() > graph.output_names.size()) {
    throw UsageError(cat("there are ", output_names.size(), " output names, and the model has ",
                         graph.output_names.size(), " outputs"));
  }
  std::set<std::string> taken;
  for (const Strings* names : {&input_names, &output_names}) {
    for (const std::string& name : *names) {
      if (name.empty() || !taken.insert(name).second) {
        throw UsageError(
            cat("the input or output name \"", printable(name), "\" is empty or used twice"));
      }
    }
  }
  // A name that the user did not choose gives way.
  const auto unique = [&](const std::string& name) {
    std::string candidate = name;
    for (int suffix = 1; !taken.insert(candidate).second; ++suffix)
      candidate = cat(name, "_", suffix);
    return candidate;
  };
  Strings before;
  for (size_t i = 0; i < inputs.size(); ++i) {
    before.push_back(inputs[i]->name);
    inputs[i]->name = i < input_names.size() ? input_names[i] : unique(before.back());
  }
  follow_renamed_input(graph, before);
  for (size_t i = 0; i < graph.output_names.size(); ++i) {
    graph.output_names[i] =
        i < output_names.size() ? output_names[i] : unique(graph.output_names[i]);
  }
}

void close_weights(Graph& graph, const std::map<std::string, Tensor>& weights) {
  std::vector<Node*> constants;
  for (const Value input : graph.body.parameters) {
    const auto weight = weights.find(input->name);
    if (weight == weights.end()) continue;
    Node* node = graph.new_node(Op::Constant);
    node->attributes.set("value", weight->second.cast(input.dtype()));
    node->outputs = {input};
    input->producer = node;
    constants.push_back(node);
  }
  std::erase_if(graph.body.parameters, [](Value input) { return input->producer != nullptr; });
  graph.body.nodes.insert(graph.body.nodes.begin(), constants.begin(), constants.end());
  remove_dead_nodes(graph);
}

InputRanges declared_ranges(const Graph& graph, const CompileOptions& options) {
  InputRanges ranges = options.input_ranges;
  size_t position = 0;
  for (const InputSpec& spec : options.lowering.inputs) {
    if (spec.fixed || spec.kind == InputSpec::Kind::None ||
        position == graph.body.parameters.size())
      continue;
    const std::string& name = graph.body.parameters[position++]->name;
    if (spec.range) ranges.emplace(name, *spec.range);
  }
  return ranges;
}

std::string axis_ranges_json(const Graph& graph) {
  std::set<std::string> ranges;
  for (const Value input : graph.body.parameters) {
    for (const Dim& dim : input.shape()) {
      if (dim.is_static() || is_anonymous(dim)) continue;
      const Interval range = dim.range();
      ranges.insert(cat(json_quoted(to_string(dim)), ":[", std::max<int64_t>(range.low, 0), ",",
                        range.high == Interval::kMax ? "null" : to_string(range.high), "]"));
    }
  }
  return "{" + join(ranges, ",") + "}";
}

void record_assumptions(Graph& graph, const std::vector<Note>& notes) {
  const std::string ranges = axis_ranges_json(graph);
  if (ranges != "{}") graph.metadata.emplace_back("opcast.axis_ranges", ranges);

  Strings entries;
  for (const Note& note : notes) {
    const Origin origin = note.origin ? *note.origin : Origin();
    entries.push_back(cat(R"({"kind":")", note.kind, R"(","message":)", json_quoted(note.message),
                          R"(,"op":)", json_quoted(origin.op), R"(,"module":)",
                          json_quoted(origin.module), R"(,"line":)", origin.line, "}"));
  }
  if (!entries.empty()) graph.metadata.emplace_back("opcast.notes", to_string(entries));
}

}  // namespace opcast
