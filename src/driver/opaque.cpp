#include "driver/opaque.h"

#include <optional>

#include "builder/builder.h"

namespace opcast {
namespace {

std::string without_overload(const std::string& op) { return op.substr(0, op.find('.')); }

Values emit_custom_node(Builder& b, const Node& opaque, const std::string& domain,
                        const std::string& op_type) {
  Attributes attributes = {{"domain", domain}, {"op_type", op_type}};
  for (const auto& [name, value] : opaque.attributes) {
    if (!name.starts_with(kOpaqueArgumentPrefix)) continue;
    const std::string own = name.substr(kOpaqueArgumentPrefix.size());
    attributes.set(attributes.has(own) ? own + "_" : own, value);
  }
  return b.emit_typed(Op::Custom, opaque.inputs, attributes, types_of(opaque.outputs));
}

}  // namespace

std::string custom_node_for(const std::string& op, const CustomNodes& custom_nodes) {
  for (const std::string& name : {op, without_overload(op)}) {
    if (const auto found = custom_nodes.find(name); found != custom_nodes.end())
      return found->second;
  }
  return {};
}

Refusal refusal_for(const Node& opaque) {
  return {opaque.origin, join(types_of(opaque.inputs), ", "),
          opaque.attributes.at("reason").as_string(), opaque.attributes.string_or("advice", "")};
}

void settle_opaque_nodes(Graph& graph, const CustomNodes& custom_nodes, bool fallthrough,
                         Diagnostics& diagnostics) {
  if (!has_op(graph, Op::Opaque)) return;
  Builder builder(graph, diagnostics);
  builder.rewrite([&](const Node& node) -> std::optional<Values> {
    if (node.op != Op::Opaque || !node.attributes.has("reason")) return std::nullopt;
    const std::string& op = node.attributes.at("op").as_string();
    std::string custom = custom_node_for(op, custom_nodes);
    if (custom.empty() && fallthrough) custom = without_overload(op);
    const size_t separator = custom.rfind("::");
    if (separator != std::string::npos)
      return emit_custom_node(builder, node, custom.substr(0, separator),
                              custom.substr(separator + 2));
    diagnostics.refuse(refusal_for(node));
    return std::nullopt;
  });
}

}  // namespace opcast
