#include "cli/graph_facts.h"

#include <algorithm>
#include <functional>
#include <unordered_map>

namespace opcast::cli {
namespace {

std::string type_text(const Type& type) {
  Strings axes;
  for (const Dim& dim : type.shape) axes.push_back(axis_name(dim).empty() ? "?" : axis_name(dim));
  const char* kind = type.kind == Type::Kind::Sequence   ? "sequence of "
                     : type.kind == Type::Kind::Optional ? "optional "
                                                         : "";
  return cat(kind, type.dtype, axes);
}

}  // namespace

Ports inputs_of(const Graph& graph) {
  Ports ports;
  for (const Value input : graph.body.parameters) ports.push_back({input->name, input.type()});
  return ports;
}

Ports outputs_of(const Graph& graph) {
  Ports ports;
  for (size_t i = 0; i < graph.body.results.size(); ++i) {
    ports.push_back({graph.output_names.at(i), graph.body.results[i].type()});
  }
  return ports;
}

std::string axis_name(const Dim& dim) {
  return std::ranges::any_of(dim.symbols(), is_anonymous) ? "" : to_string(dim);
}

void add_port_rows(Table& table, const std::string& label, const Ports& ports) {
  if (ports.empty()) table.push_back({label, "none"});
  for (const Port& port : ports) {
    table.push_back(
        {&port == ports.data() ? label : "", cat(port.name, ": ", type_text(port.type))});
  }
}

Counts count_ops(const Graph& graph) {
  Counts counts;
  for_each_node(graph.body, [&](const Node& node) {
    if (node.op != Op::Constant) ++counts[to_string(node.op)];
  });
  return counts;
}

std::vector<std::pair<std::string, uint64_t>> most_frequent_first(const Counts& counts) {
  std::vector<std::pair<std::string, uint64_t>> sorted(counts.begin(), counts.end());
  std::ranges::stable_sort(sorted, std::greater(), [](const auto& entry) { return entry.second; });
  return sorted;
}

WeightTotals total_weights(const Graph& graph) {
  WeightTotals totals;
  for_each_node(graph.body, [&](const Node& node) {
    if (node.op != Op::Constant || node.output()->name.empty()) return;
    const Tensor& weight = *node.output().constant();
    ++totals.tensors;
    totals.elements += static_cast<uint64_t>(weight.numel());
    totals.bytes += weight.bytes();
  });
  return totals;
}

CastLedger::Key CastLedger::key_of(const Node& cast) {
  return {cast.origin ? cast.origin->call : -1, cast.input(0).dtype(), cast.output().dtype()};
}

void CastLedger::record_own_casts(const Graph& graph) {
  for_each_node(graph.body, [&](const Node& node) {
    if (node.op == Op::Cast) own_.insert(key_of(node));
  });
}

Counts CastLedger::added_casts(const Graph& graph) const {
  std::unordered_map<const Node*, std::string> first_user;
  for_each_node(graph.body, [&](const Node& node) {
    for (const Value input : node.inputs) {
      if (input && input.produced_by(Op::Cast) != nullptr)
        first_user.emplace(input->producer, node.attributes.string_or("op_type", cat(node.op)));
    }
  });
  Counts counts;
  for_each_node(graph.body, [&](const Node& node) {
    if (node.op != Op::Cast || own_.contains(key_of(node))) return;
    const auto [call, from, to] = key_of(node);
    const auto user = first_user.find(&node);
    const Node* source = node.input(0)->producer;
    // A widening serves the op that follows, and a narrowing restores the result of the one before.
    const bool serves_user =
        user != first_user.end() && (holds_exactly(to, from) || source == nullptr);
    const std::string why = serves_user         ? cat("for ", user->second)
                            : source != nullptr ? cat("after ", source->op)
                                                : "for an output";
    ++counts[cat(from, " to ", to, " ", why)];
  });
  return counts;
}

}  // namespace opcast::cli
