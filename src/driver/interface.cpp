#include "driver/interface.h"

#include <algorithm>
#include <set>

#include "targets/target.h"

namespace opcast {
namespace {

// The metadata that lists mutated inputs names them, and so do their outputs.
void follow_renamed_input(Graph& graph, const Strings& before) {
  for (auto& [key, list] : graph.metadata) {
    if (key != "opcast.mutated_inputs") continue;
    Strings renamed;
    const Strings outputs = graph.output_names;
    for (size_t i = 0; i < before.size(); ++i) {
      if (list.find(JsonText(before[i]).text()) == std::string::npos) continue;
      const std::string& name = graph.body.parameters[i]->name;
      renamed.push_back(name);
      const auto output = std::ranges::find(outputs, before[i] + ".out");
      if (output != outputs.end()) graph.output_names[output - outputs.begin()] = name + ".out";
    }
    list = json_array_of(renamed).text();
  }
}

// Whether each input and output has a type that a runtime can take or return.
bool check_boundary(const Graph& graph, Diagnostics& diagnostics) {
  const size_t earlier_refusals = diagnostics.refusals.size();
  const auto check = [&](const std::string& name, Value value) {
    if (!is_complex(value.dtype()) && !is_quantized(value.dtype())) return;
    diagnostics.refuse(
        {value->producer != nullptr ? value->producer->origin : nullptr, "",
         cat(name, " is ", value.dtype(), ", which ONNX runtimes cannot take or return"),
         is_complex(value.dtype())
             ? "pass its real and imaginary parts as a last axis of 2, as view_as_real gives them"
             : "pass it dequantized"});
  };
  for (const Value input : graph.body.parameters) check(input->name, input);
  for (size_t i = 0; i < graph.body.results.size(); ++i)
    check(graph.output_names[i], graph.body.results[i]);
  if (graph.body.results.empty())
    diagnostics.refuse(
        {nullptr, "", "the model returns no tensor", "return the values that you need"});
  return diagnostics.refusals.size() == earlier_refusals;
}

}  // namespace

void settle_graph(Graph& graph, const CompileOptions& options, Diagnostics& diagnostics) {
  const bool has_usable_boundary = check_boundary(graph, diagnostics);
  settle_opaque_nodes(graph, options.custom_nodes, options.fallthrough, diagnostics);
  if (!has_usable_boundary) diagnostics.throw_if_refused();
}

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
    // An ONNX file may return an input under its own name.
    const bool is_input = graph.body.results[i]->producer == nullptr &&
                          graph.body.results[i]->name == graph.output_names[i] &&
                          !graph.labels.output_shapes.empty();
    if (i < output_names.size()) {
      graph.output_names[i] = output_names[i];
    } else if (!is_input) {
      graph.output_names[i] = unique(graph.output_names[i]);
    }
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
  for (const InputSpec& spec : options.front_end.inputs) {
    if (spec.fixed || spec.kind == InputSpec::Kind::None ||
        position == graph.body.parameters.size())
      continue;
    const std::string& name = graph.body.parameters[position++]->name;
    if (spec.range) ranges.emplace(name, *spec.range);
  }
  return ranges;
}

JsonText axis_ranges_json(const Graph& graph) {
  std::map<std::string, JsonText> ranges;
  for (const Value input : graph.body.parameters) {
    for (const Dim& dim : input.shape()) {
      if (dim.is_static() || is_anonymous(dim)) continue;
      const Interval range = dim.range();
      ranges[to_string(dim)] = json_array({std::max<int64_t>(range.low, 0),
                                           range.high == Interval::kMax ? JsonText() : range.high});
    }
  }
  return json_object({ranges.begin(), ranges.end()});
}

void label_output_axes(Graph& graph) {
  for (size_t i = 0; i < graph.labels.output_shapes.size(); ++i) {
    const Value result = graph.body.results.at(i);
    const Dims& labels = graph.labels.output_shapes[i];
    Dims& shape = result->type.shape;
    if (result->producer == nullptr || labels.size() != shape.size()) continue;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!shape[axis].is_static() && !is_anonymous(labels[axis])) shape[axis] = labels[axis];
    }
  }
}

bool lists_domain(const Target& target, const std::string& domain) {
  return std::ranges::count(target.domains, domain) != 0;
}

void record_assumptions(Graph& graph, const std::vector<Note>& notes) {
  const std::string ranges = axis_ranges_json(graph).text();
  if (ranges != "{}") graph.metadata.emplace_back("opcast.axis_ranges", ranges);

  const auto entry = [](const Note& note) {
    const Origin origin = note.origin ? *note.origin : Origin();
    return json_object({{"kind", to_string(note.kind)},
                        {"message", note.message},
                        {"op", origin.op},
                        {"module", origin.module},
                        {"line", origin.line}});
  };
  if (!notes.empty())
    graph.metadata.emplace_back("opcast.notes", json_array_of(notes, entry).text());
}

}  // namespace opcast
