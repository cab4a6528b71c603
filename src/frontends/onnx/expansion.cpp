#include "frontends/onnx/expansion.h"

#include <map>

#include "formats/limits.h"
#include "support/work_limit.h"

namespace opcast::onnx {
namespace {

void check_nodes(int64_t count) {
  constexpr auto kLimit = static_cast<int64_t>(work_limit(kMostNodes));
  if (count > kLimit) throw FormatError(cat("it expands past the limit of ", kLimit, " nodes"));
}

// Leaves out subgraphs, which may never be built, and cycles and deep calls, which the importer
// reports. So it is never too high.
int64_t least_nodes(const Model& model, const FileGraph& graph, int depth,
                    std::map<const FileGraph*, int64_t>& known) {
  const auto [place, is_new] = known.emplace(&graph, 0);
  if (!is_new || depth == kDeepestGraph) return place->second;
  int64_t count = std::ssize(graph.nodes);
  for (const FileNode& node : graph.nodes) {
    const auto called =
        model.functions.find(function_key(node.domain, node.op_type, node.overload));
    if (called == model.functions.end()) continue;
    count += least_nodes(model, called->second.body, depth + 1, known);
    check_nodes(count);
  }
  return place->second = count;
}

}  // namespace

Expansion::Expansion(const Model& model) {
  if (model.functions.empty()) return;
  std::map<const FileGraph*, int64_t> known;
  least_nodes(model, model.graph, 0, known);
}

int64_t Expansion::count(const FileNode& node) {
  check_nodes(++nodes_);
  constexpr uint64_t kCopies = 4;  // that its origin and its results keep
  count_bytes(kCopies * (node.name.size() + node.op_type.size()));
  count_bytes(node.overload.size() + node.domain.size());
  for (const std::string& name : node.inputs) count_name(name);
  for (const std::string& name : node.outputs) count_name(name);
  return nodes_;
}

void Expansion::count(const FileAttribute& attribute) {
  count_name(attribute.name);
  if (!attribute.value) return;
  const Attribute& value = *attribute.value;
  if (value.kind() == Attribute::Kind::String) count_bytes(value.as_string().size());
  if (value.kind() == Attribute::Kind::Ints) count_bytes(value.as_ints().size() * sizeof(int64_t));
  if (value.kind() == Attribute::Kind::Floats)
    count_bytes(value.as_floats().size() * sizeof(double));
  if (value.kind() != Attribute::Kind::Strings) return;
  for (const std::string& text : value.as_strings()) count_name(text);
}

void Expansion::count(const FileGraph& graph) {
  for (const Declaration& input : graph.inputs) count_name(input.name);
  for (const Declaration& output : graph.outputs) count_name(output.name);
  for (const Weight& weight : graph.weights) count_name(weight.name);
}

// Looking a name up takes time however short it is.
void Expansion::count_name(const std::string& name) {
  constexpr uint64_t kOverhead = 32;
  count_bytes(kOverhead + name.size());
}

void Expansion::count_bytes(uint64_t bytes) {
  constexpr uint64_t kLimit = work_limit(limits::kTextBytes);
  bytes_ += bytes;
  if (bytes_ > kLimit) {
    throw FormatError(cat("its names and attributes expand past the limit of ", kLimit, " bytes"));
  }
}

}  // namespace opcast::onnx
