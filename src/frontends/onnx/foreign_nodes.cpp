// The part of Importer for nodes of other domains: they pass through, or become standard ones.
#include <algorithm>

#include "frontends/onnx/importer.h"
#include "frontends/onnx/ml_types.h"

namespace opcast::onnx {
namespace {

size_t output_count(const Call& c) {
  size_t count = c.node.outputs.size();
  while (count > 0 && !c.wants(count - 1)) --count;
  return count;
}

// A custom node of the IR holds plain attributes under other names than its own, and has no gaps
// among its results.
bool can_pass_through(const Call& c) {
  for (size_t i = 0; i < output_count(c); ++i) {
    if (!c.wants(i)) return false;
  }
  return std::ranges::all_of(c.bound, [](const auto& entry) {
    const std::string& name = entry.first;
    return entry.second.attribute->value && name != "domain" && name != "domain_version" &&
           name != "op_type";
  });
}

// The types that the standard form of a node gives, if it has one.
std::optional<Types> types_by_rule(const Call& c, Rule rule) {
  const Builder::Checkpoint start = c.b.checkpoint();
  std::optional<Types> types;
  try {
    Values results = rule(c);
    results.resize(output_count(c));
    if (std::ranges::count(results, Value()) == 0) types = types_of(results);
  } catch (const Declined&) {  // NOLINT(bugprone-empty-catch): the file may declare them
  }
  c.b.roll_back(start);
  return types;
}

}  // namespace

std::optional<Type> Importer::type_of(const DeclaredType& declared) const {
  if (!declared.dtype || !declared.shape || !declared.unsupported.empty()) return std::nullopt;
  Type type{*declared.dtype, {}, declared.kind};
  for (const DeclaredSize& size : *declared.shape) {
    const auto named = named_sizes_.find(size.name);
    if (trusts_sizes_ && size.value) {
      type.shape.emplace_back(*size.value);
    } else {
      type.shape.push_back(named != named_sizes_.end() ? named->second : b_.graph().new_symbol());
    }
  }
  return type;
}

std::optional<Types> Importer::declared_results(const FileGraph& graph, const FileNode& node) {
  auto [declared, is_new] = declared_.try_emplace(&graph);
  for (const auto* list : {&graph.intermediates, &graph.outputs}) {
    for (size_t i = 0; is_new && i < list->size(); ++i)
      declared->second[(*list)[i].name] = &(*list)[i].type;
  }
  Types types;
  for (const std::string& name : node.outputs) {
    if (name.empty()) continue;
    const auto found = declared->second.find(name);
    if (found == declared->second.end()) return std::nullopt;
    if (!found->second->unsupported.empty()) decline_type("its result", found->second->unsupported);
    const std::optional<Type> type = type_of(*found->second);
    if (!type) return std::nullopt;
    types.push_back(*type);
  }
  return types;
}

Values Importer::foreign_results(const FileGraph& graph, const Call& c, Rule rule) {
  const std::string& domain = c.node.domain;
  const bool is_taken = options_.takes_domain && options_.takes_domain(domain);
  if (!is_taken || !can_pass_through(c)) {
    if (rule != nullptr) return rule(c);
    require(!is_taken,
            "a node with a subgraph, or with a gap among its outputs, cannot pass through");
    decline(domain.empty() ? "ONNX has no such operator"
                           : cat("the target does not take the domain ", domain,
                                 ", and opcast has no standard form of this operator"),
            "if your runtime has it, use --fallthrough, or list its domain in a profile");
  }
  std::optional<Types> types = rule != nullptr ? types_by_rule(c, rule) : ml_result_types(c);
  if (!types) types = declared_results(graph, c.node);
  if (!types) {
    decline("the file does not declare the dtype and rank of this node's results",
            "add them to the graph's value_info");
  }
  types->resize(std::min(types->size(), output_count(c)));
  Attributes attributes = c.attributes;
  attributes.set("domain", domain);
  attributes.set("domain_version", c.opset);
  attributes.set("op_type", c.node.op_type);
  return b_.emit_typed(Op::Custom, c.inputs, std::move(attributes), std::move(*types));
}

}  // namespace opcast::onnx
