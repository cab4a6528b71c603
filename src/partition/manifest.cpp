// manifest.json; docs/bundle-format.md describes it.
#include <algorithm>

#include "driver/interface.h"
#include "partition/layout.h"
#include "partition/size_expression.h"
#include "support/source_name.h"
#include "targets/target.h"

namespace opcast {
namespace {

constexpr int kVersion = 1;

JsonText name_of(Value value) { return value ? bundle_name(value) : JsonText(); }

JsonText size(const Dim& dim) {
  if (dim.is_static()) return dim.value();
  return std::ranges::any_of(dim.symbols(), is_anonymous) ? JsonText() : to_string(dim);
}

JsonFields port(Value value) {
  JsonFields fields = {{"name", name_of(value)},
                       {"dtype", to_string(value.dtype())},
                       {"shape", json_array_of(value.shape(), size)}};
  if (value.type().kind == Type::Kind::Sequence) fields.emplace_back("kind", "sequence");
  if (value.type().kind == Type::Kind::Optional) fields.emplace_back("kind", "optional");
  return fields;
}

JsonText ports(const Values& values) {
  return json_array_of(values, [](Value value) { return json_object(port(value)); });
}

JsonText origin_of(const OriginPtr& origin) {
  if (!origin) return {};
  return json_object({{"op", origin->op},
                      {"module", origin->module},
                      {"file", source_name(origin->file)},
                      {"line", origin->line}});
}

JsonText segment_ports(const Values& values, const Values& in_file,
                       const std::map<std::string, Interval>& ranges) {
  size_t position = 0;
  return json_array_of(values, [&](Value value) {
    JsonFields fields = port(value);
    const Value own = in_file.at(position++);
    fields.emplace_back("file_dtype", to_string(own.dtype()));
    if (own->producer == nullptr && own->name != bundle_name(value)) {
      fields.emplace_back("file_name", own->name);
    }
    if (const Dims* contents = value.contents()) {
      fields.emplace_back("values", json_array_of(*contents, size));
    }
    if (const auto range = ranges.find(bundle_name(value)); range != ranges.end()) {
      fields.emplace_back("range", json_array({range->second.low, range->second.high}));
    }
    return json_object(fields);
  });
}

JsonText call_of(const Node* node) {
  if (node->op == Op::Sizes) {
    const auto expression = [&](const Dim& dim) { return size_expression(*node, dim); };
    return json_object({{"sizes", json_array_of(*node->output().contents(), expression)},
                        {"scalar", node->output().rank() == 0},
                        {"outputs", json_array_of(node->outputs, name_of)}});
  }
  const Attributes as_complex = {
      {"op", "aten::view_as_complex"},
      {"arguments", json_array({json_array({"self", json_object({{"operand", 0}})})}).text()},
      {"types", Strings{"Tensor"}},
      {"writes", Ints()}};
  const Attributes& call = node->op == Op::AsComplex ? as_complex : node->attributes;
  return json_object({{"op", call.at("op").as_string()},
                      {"arguments", JsonText::restored(call.at("arguments").as_string())},
                      {"types", json_array_of(call.at("types").as_strings())},
                      {"writes", json_array_of(call.at("writes").as_ints())},
                      {"inputs", json_array_of(node->inputs, name_of)},
                      {"outputs", json_array_of(node->outputs, name_of)}});
}

JsonText steps_of(const Steps& steps, const BundleLayout& layout);

JsonText step_of(const Step& step, const BundleLayout& layout) {
  if (step.kind == Step::Kind::Onnx) {
    const Region& body = step.compiled.graph->body;
    return json_object({{"kind", "onnx"},
                        {"file", layout.files.at(&step)},
                        {"target", step.compiled.target->name},
                        {"opset", step.compiled.opset},
                        {"fallback", step.is_fallback},
                        {"inputs", segment_ports(step.inputs, body.parameters, step.safe_ranges)},
                        {"outputs", segment_ports(step.outputs, body.results, {})}});
  }
  if (step.regions.empty())
    return json_object({{"kind", "torch"}, {"calls", json_array_of(step.nodes, call_of)}});

  const Node& node = *step.nodes.front();
  Values inputs = node.inputs;
  if (node.op == Op::Loop && inputs.size() < 2) inputs.resize(2);
  size_t position = 0;
  const auto region_of = [&](const Region& region) {
    return json_object({{"parameters", json_array_of(region.parameters, name_of)},
                        {"steps", steps_of(step.regions[position++], layout)},
                        {"results", json_array_of(region.results, name_of)}});
  };
  return json_object({{"kind", node.op == Op::If ? "if" : "loop"},
                      {"inputs", json_array_of(inputs, name_of)},
                      {"regions", json_array_of(node.regions, region_of)},
                      {"outputs", json_array_of(node.outputs, name_of)},
                      {"ports", ports(node.outputs)}});
}

JsonText steps_of(const Steps& steps, const BundleLayout& layout) {
  return json_array_of(steps, [&](const Step& step) { return step_of(step, layout); });
}

}  // namespace

JsonText manifest_of(const Partition& partition) {
  const Graph& graph = *partition.graph;
  const BundleLayout layout(partition);
  size_t outputs = 0;
  const auto output = [&](Value value) {
    JsonFields fields = port(value);
    fields.front().first = "value";
    fields.emplace_back("name", graph.output_names[outputs++]);
    return json_object(fields);
  };
  size_t constants = 0;
  const auto constant = [&](Value value) {
    JsonFields fields = port(value);
    fields.emplace_back("offset", layout.constants[constants++].offset);
    return json_object(fields);
  };
  const auto note = [](const Note& each) {
    return json_object({{"kind", to_string(each.kind)},
                        {"message", each.message},
                        {"origin", origin_of(each.origin)}});
  };
  const auto fallback = [](const Refusal& each) {
    return json_object({{"reason", each.reason}, {"origin", origin_of(each.origin)}});
  };
  JsonFields metadata;
  for (const auto& [key, value] : graph.metadata) metadata.emplace_back(key, value);
  return json_object({{"format", "opcast-bundle"},
                      {"version", kVersion},
                      {"inputs", ports(graph.body.parameters)},
                      {"outputs", json_array_of(graph.body.results, output)},
                      {"axes", axis_ranges_json(graph)},
                      {"constants", json_array_of(partition.constants, constant)},
                      {"steps", steps_of(partition.steps, layout)},
                      {"notes", json_array_of(partition.notes, note)},
                      {"fallbacks", json_array_of(partition.fallbacks, fallback)},
                      {"metadata", json_object(metadata)}});
}

}  // namespace opcast
