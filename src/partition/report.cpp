// A partition as text and as a drawing.
#include <algorithm>
#include <map>
#include <set>

#include "partition/layout.h"
#include "targets/target.h"

namespace opcast {
namespace {

// The PyTorch calls that a step stands for, in order.
std::vector<const Origin*> calls_in(const Step& step) {
  std::vector<const Origin*> calls;
  std::set<const Origin*> seen;
  const auto visit = [&](const Node& node) {
    const bool is_call =
        node.origin && node.origin->call >= 0 && node.op != Op::Sizes && node.op != Op::Constant;
    if (is_call && seen.insert(node.origin.get()).second) calls.push_back(node.origin.get());
  };
  if (!step.regions.empty()) return calls;
  for (const Node* node : step.nodes) {
    visit(*node);
    for (const Region& region : node->regions) for_each_node(region, visit);
  }
  return calls;
}

std::string counted(size_t count, std::string_view noun) {
  return cat(count, " ", noun, count == 1 ? "" : "s");
}

std::string title_of(const Step& step, const BundleLayout& layout) {
  if (!step.regions.empty()) return cat(step.nodes.front()->op, " on the host");
  const std::vector<const Origin*> calls = calls_in(step);
  if (step.kind == Step::Kind::Onnx) {
    return cat(layout.files.at(&step), " on ", printable(step.compiled.target->name), ", opset ",
               step.compiled.opset, ": ", counted(calls.size(), "call"));
  }
  std::set<std::string> ops;
  for (const Origin* call : calls) ops.insert(printable(call->op));
  return calls.empty()
             ? "sizes"
             : cat("PyTorch: ", counted(calls.size(), "call"), " (", join(ops, ", "), ")");
}

std::string describe_ports(const std::string& heading, const Values& values,
                           const Values& in_file) {
  std::string text;
  for (size_t i = 0; i < values.size(); ++i) {
    text +=
        cat(heading, printable(cat(bundle_name(values[i]), ": ", values[i].type())),
            in_file[i].dtype() != values[i].dtype() ? cat(", as ", in_file[i].dtype()) : "", "\n");
  }
  return text;
}

std::string describe_steps(const Steps& steps, const BundleLayout& layout,
                           const std::string& indent) {
  std::string text;
  for (const Step& step : steps) {
    text += indent + title_of(step, layout) + "\n";
    if (step.kind == Step::Kind::Onnx) {
      text += describe_ports(indent + "  in  ", step.inputs, step.compiled.graph->body.parameters);
      text += describe_ports(indent + "  out ", step.outputs, step.compiled.graph->body.results);
    }
    for (const Steps& region : step.regions)
      text += indent + "  region\n" + describe_steps(region, layout, indent + "    ");
  }
  return text;
}

std::string dot_label(std::string_view text) {
  std::string label = "label=\"";
  for (const char letter : printable(text)) {
    if (letter == '"' || letter == '\\') label += '\\';
    label += letter == '&' ? "&amp;" : std::string(1, letter);
  }
  return label + "\"";
}

}  // namespace

std::string describe(const Partition& partition) {
  size_t on_target = 0;
  size_t all = 0;
  size_t torch_segments = 0;
  for_each_step(partition.steps, [&](const Step& step) {
    const size_t calls = calls_in(step).size();
    all += calls;
    if (step.kind == Step::Kind::Onnx && !step.is_fallback) on_target += calls;
    if (step.kind == Step::Kind::Host && calls > 0) ++torch_segments;
  });
  const BundleLayout layout(partition);
  std::string text =
      cat(counted(layout.segments.size(), "ONNX segment"), " and ",
          counted(torch_segments, "PyTorch segment"), "; ", on_target, " of ", counted(all, "call"),
          " on the target (", all == 0 ? 100 : 100 * on_target / all, "%)\n");
  text += describe_steps(partition.steps, layout, "  ");
  if (!partition.fallbacks.empty()) text += "Fallbacks:\n";
  for (const Refusal& fallback : partition.fallbacks) text += cat("  ", fallback, "\n");
  return text;
}

std::string to_dot(const Partition& partition) {
  const BundleLayout layout(partition);
  std::string text = "digraph partition {\n  node [shape=box, style=filled, fillcolor=white];\n";
  std::map<const ValueInfo*, size_t> maker;
  std::vector<std::pair<Value, size_t>> uses;
  size_t boxes = 0;
  const auto add_box = [&](std::string_view title, std::string_view style, const Values& inputs,
                           const Values& outputs) {
    text += cat("  n", boxes, " [", dot_label(title), ", ", style, "];\n");
    for (const Value input : inputs) uses.emplace_back(input, boxes);
    for (const Value output : outputs) maker[output.get()] = boxes;
    ++boxes;
  };

  const Graph& graph = *partition.graph;
  for (const Value input : graph.body.parameters)
    add_box(input->name, "shape=ellipse", {}, {input});
  for_each_step(partition.steps, [&](const Step& step) {
    Values inputs = step.inputs;
    Values outputs = step.outputs;
    for (const Node* node :
         step.kind == Step::Kind::Host ? step.nodes : std::vector<const Node*>()) {
      inputs.insert(inputs.end(), node->inputs.begin(), node->inputs.end());
      outputs.insert(outputs.end(), node->outputs.begin(), node->outputs.end());
      for (const Region& region : node->regions) {
        inputs.insert(inputs.end(), region.results.begin(), region.results.end());
        outputs.insert(outputs.end(), region.parameters.begin(), region.parameters.end());
      }
    }
    const bool on_target = step.kind == Step::Kind::Onnx && !step.is_fallback;
    add_box(title_of(step, layout), on_target ? "fillcolor=palegreen" : "fillcolor=moccasin",
            inputs, outputs);
  });
  for (size_t i = 0; i < graph.output_names.size(); ++i)
    add_box(graph.output_names[i], "shape=ellipse", {graph.body.results[i]}, {});

  std::set<std::pair<uint32_t, size_t>> drawn;
  for (const auto& [value, user] : uses) {
    const auto source = maker.find(value.get());
    if (source == maker.end() || source->second == user || !drawn.emplace(value->id, user).second)
      continue;
    text +=
        cat("  n", source->second, " -> n", user, " [", dot_label(to_string(value.type())), "];\n");
  }
  return text + "}\n";
}

}  // namespace opcast
