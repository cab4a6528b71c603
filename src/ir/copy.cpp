#include "ir/copy.h"

namespace opcast {
namespace {

class Copier {
 public:
  Copier(const Graph& from, Graph& to) : to_(to), copies_(from.value_count()) {}

  Region copy(const Region& region) {
    Region made = {.parameters = copy(region.parameters)};
    made.nodes.reserve(region.nodes.size());
    for (const Node* node : region.nodes) made.nodes.push_back(copy(*node));
    made.results = copy(region.results);
    return made;
  }

 private:
  Node* copy(const Node& node) {
    Node* made = to_.new_node(node.op);
    made->inputs = copy(node.inputs);
    made->attributes = node.attributes;
    made->origin = node.origin;
    for (const Region& region : node.regions) made->regions.push_back(copy(region));
    made->outputs = copy(node.outputs);
    for (const Value output : made->outputs) output->producer = made;
    return made;
  }

  Values copy(Values values) {
    for (Value& value : values) {
      if (!value) continue;
      Value& made = copies_[value->id];
      if (!made) {
        made = to_.new_value(value.type());
        made->uses = value->uses;
        made->contents = value->contents;
        made->name = value->name;
      }
      value = made;
    }
    return values;
  }

  Graph& to_;
  Values copies_;  // by the original's id
};

}  // namespace

std::unique_ptr<Graph> copy_graph(Graph& graph) {
  auto copy = std::make_unique<Graph>();
  copy->body = Copier(graph, *copy).copy(graph.body);
  copy->output_names = graph.output_names;
  copy->metadata = graph.metadata;
  copy->labels = graph.labels;
  // The copy has the same anonymous sizes, so it must not hand those out again.
  const Dim first_unused = graph.new_symbol();
  while (copy->new_symbol() != first_unused) continue;
  return copy;
}

}  // namespace opcast
