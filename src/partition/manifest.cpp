// manifest.json; docs/bundle-format.md describes it.
#include <algorithm>

#include "driver/interface.h"
#include "partition/layout.h"
#include "partition/size_expression.h"
#include "target/target.h"

namespace opcast {
namespace {

constexpr int kVersion = 1;

// The values are JSON already.
using Fields = std::vector<std::pair<std::string, std::string>>;

std::string object(const Fields& fields, std::string_view separator = ",") {
  Strings members;
  for (const auto& [key, value] : fields) members.push_back(json_quoted(key) + ":" + value);
  return "{" + join(members, separator) + "}";
}

template <typename Range, typename Encode>
std::string list(const Range& items, const Encode& encode, std::string_view separator = ",") {
  Strings encoded;
  for (const auto& item : items) encoded.push_back(encode(item));
  return "[" + join(encoded, separator) + "]";
}

std::string name_of(Value value) { return value ? json_quoted(bundle_name(value)) : "null"; }

Fields port(Value value) {
  const auto size = [](const Dim& dim) {
    if (dim.is_static()) return to_string(dim);
    return std::ranges::any_of(dim.symbols(), is_anonymous) ? std::string("null")
                                                            : json_quoted(to_string(dim));
  };
  Fields fields = {{"name", name_of(value)},
                   {"dtype", json_quoted(to_string(value.dtype()))},
                   {"shape", list(value.shape(), size)}};
  if (value.type().kind == Type::Kind::Sequence) fields.emplace_back("kind", R"("sequence")");
  if (value.type().kind == Type::Kind::Optional) fields.emplace_back("kind", R"("optional")");
  return fields;
}

std::string ports(const Values& values) {
  return list(values, [](Value value) { return object(port(value)); });
}

std::string origin_of(const OriginPtr& origin) {
  if (!origin) return "null";
  return object({{"op", json_quoted(origin->op)},
                 {"module", json_quoted(origin->module)},
                 {"file", json_quoted(origin->file)},
                 {"line", to_string(origin->line)}});
}

std::string segment_ports(const Values& values, const Values& in_file,
                          const std::map<std::string, Interval>& ranges) {
  size_t position = 0;
  return list(values, [&](Value value) {
    Fields fields = port(value);
    fields.emplace_back("file_dtype", json_quoted(to_string(in_file.at(position++).dtype())));
    if (const auto range = ranges.find(bundle_name(value)); range != ranges.end()) {
      fields.emplace_back("range", cat("[", range->second.low, ",", range->second.high, "]"));
    }
    return object(fields);
  });
}

std::string call_of(const Node* node) {
  if (node->op == Op::Sizes) {
    const auto expression = [&](const Dim& dim) { return size_expression(*node, dim); };
    return object({{"sizes", list(*node->output().contents(), expression)},
                   {"scalar", node->output().rank() == 0 ? "true" : "false"},
                   {"outputs", list(node->outputs, name_of)}});
  }
  const Attributes as_complex = {{"op", "aten::view_as_complex"},
                                 {"arguments", R"([["self",{"operand":0}]])"},
                                 {"types", Strings{"Tensor"}},
                                 {"writes", Ints()}};
  const Attributes& call = node->op == Op::AsComplex ? as_complex : node->attributes;
  return object({{"op", json_quoted(call.at("op").as_string())},
                 {"arguments", call.at("arguments").as_string()},
                 {"types", list(call.at("types").as_strings(), json_quoted)},
                 {"writes", to_string(call.at("writes").as_ints())},
                 {"inputs", list(node->inputs, name_of)},
                 {"outputs", list(node->outputs, name_of)}});
}

std::string steps_of(const Steps& steps, const BundleLayout& layout);

std::string step_of(const Step& step, const BundleLayout& layout) {
  if (step.kind == Step::Kind::Onnx) {
    const Region& body = step.compiled.graph->body;
    return object({{"kind", R"("onnx")"},
                   {"file", json_quoted(layout.files.at(&step))},
                   {"target", json_quoted(step.compiled.target->name)},
                   {"opset", to_string(step.compiled.opset)},
                   {"fallback", step.is_fallback ? "true" : "false"},
                   {"inputs", segment_ports(step.inputs, body.parameters, step.safe_ranges)},
                   {"outputs", segment_ports(step.outputs, body.results, {})}});
  }
  if (step.regions.empty())
    return object({{"kind", R"("torch")"}, {"calls", list(step.nodes, call_of, ",\n  ")}});

  const Node& node = *step.nodes.front();
  Values inputs = node.inputs;
  if (node.op == Op::Loop && inputs.size() < 2) inputs.resize(2);
  size_t position = 0;
  const auto region_of = [&](const Region& region) {
    return object({{"parameters", list(region.parameters, name_of)},
                   {"steps", steps_of(step.regions[position++], layout)},
                   {"results", list(region.results, name_of)}});
  };
  return object({{"kind", node.op == Op::If ? R"("if")" : R"("loop")"},
                 {"inputs", list(inputs, name_of)},
                 {"regions", list(node.regions, region_of)},
                 {"outputs", list(node.outputs, name_of)},
                 {"ports", ports(node.outputs)}});
}

std::string steps_of(const Steps& steps, const BundleLayout& layout) {
  return list(
      steps, [&](const Step& step) { return step_of(step, layout); }, ",\n ");
}

}  // namespace

std::string manifest_of(const Partition& partition) {
  const Graph& graph = *partition.graph;
  const BundleLayout layout(partition);
  size_t outputs = 0;
  const auto output = [&](Value value) {
    Fields fields = port(value);
    fields.front().first = "value";
    fields.emplace_back("name", json_quoted(graph.output_names[outputs++]));
    return object(fields);
  };
  size_t constants = 0;
  const auto constant = [&](Value value) {
    Fields fields = port(value);
    fields.emplace_back("offset", to_string(layout.constants[constants++].offset));
    return object(fields);
  };
  const auto note = [](const Note& each) {
    return object({{"kind", json_quoted(to_string(each.kind))},
                   {"message", json_quoted(each.message)},
                   {"origin", origin_of(each.origin)}});
  };
  const auto fallback = [](const Refusal& each) {
    return object({{"reason", json_quoted(each.reason)}, {"origin", origin_of(each.origin)}});
  };
  Fields metadata;
  for (const auto& [key, value] : graph.metadata) metadata.emplace_back(key, json_quoted(value));
  return object({{"format", R"("opcast-bundle")"},
                 {"version", to_string(kVersion)},
                 {"inputs", ports(graph.body.parameters)},
                 {"outputs", list(graph.body.results, output)},
                 {"axes", axis_ranges_json(graph)},
                 {"constants", list(partition.constants, constant)},
                 {"steps", steps_of(partition.steps, layout)},
                 {"notes", list(partition.notes, note)},
                 {"fallbacks", list(partition.fallbacks, fallback)},
                 {"metadata", object(metadata)}},
                ",\n") +
         "\n";
}

}  // namespace opcast
