#include "partition/segment.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "builder/builder.h"
#include "partition/partition.h"
#include "partition/schedule.h"

namespace opcast {
namespace {

class SegmentCopier {
 public:
  explicit SegmentCopier(Segment& segment)
      : segment_(segment), builder_(*segment.graph, diagnostics_) {}

  void add_input(Value value) {
    if (copies_.contains(value.get())) return;
    segment_.inputs.push_back(value);
    remember(value, builder_.input(bundle_name(value), value.type()));
  }

  void copy_node(const Node& node) {
    const Values inputs = copies_of(node.inputs);
    std::vector<Region> regions;
    regions.reserve(node.regions.size());
    for (const Region& region : node.regions) regions.push_back(copy_region(region));
    builder_.set_origin(node.origin);
    const Values outputs = builder_.emit_typed(node.op, inputs, node.attributes,
                                               types_of(node.outputs), std::move(regions));
    for (size_t i = 0; i < outputs.size(); ++i) remember(node.outputs[i], outputs[i]);
  }

  Values copies_of(Values values) {
    for (Value& value : values) value = value ? copy_of(value) : value;
    return values;
  }

 private:
  static Types types_of(const Values& values) {
    Types types;
    for (const Value value : values) types.push_back(value.type());
    return types;
  }

  void remember(Value original, Value copy) {
    if (copy.contents() == nullptr) copy->contents = original->contents;
    copies_[original.get()] = copy;
  }

  Region copy_region(const Region& region) {
    return builder_.region(types_of(region.parameters), [&](const Values& parameters) {
      for (size_t i = 0; i < parameters.size(); ++i) remember(region.parameters[i], parameters[i]);
      for (const Node* node : region.nodes) {
        if (!is_copied(*node)) copy_node(*node);
      }
      return copies_of(region.results);
    });
  }

  Value copy_of(Value value) {
    if (const Tensor* constant = value.constant()) return builder_.constant(*constant, value->name);
    const Node* sizes = value.produced_by(Op::Sizes);
    if (sizes == nullptr) return copies_.at(value.get());
    const auto compute = [&] {
      builder_.set_origin(sizes->origin);
      return value.rank() == 0 ? builder_.size(value.contents()->front())
                               : builder_.sizes(*value.contents());
    };
    for (const Value source : sizes->inputs) {
      try {
        return compute();
      } catch (const Declined&) {
        add_input(source);
      }
    }
    try {
      return compute();
    } catch (const Declined&) {
      // Only the node itself says which integers of a loop or a branch its symbols stand for.
      copy_node(*sizes);
      return copies_.at(value.get());
    }
  }

  Segment& segment_;
  Diagnostics diagnostics_;
  Builder builder_;
  std::unordered_map<const ValueInfo*, Value> copies_;
};

}  // namespace

Segment extract_segment(Graph& whole, const std::vector<const Node*>& nodes,
                        const Values& outputs) {
  Segment segment = {std::make_unique<Graph>(), {}};
  // The copied types hold the whole graph's symbols, which new ones must not repeat.
  const Dim unused = whole.new_symbol();
  while (segment.graph->new_symbol() != unused) {
  }
  {
    SegmentCopier copier(segment);
    const std::unordered_set<const Node*> inside(nodes.begin(), nodes.end());
    for (const Node* node : nodes) {
      for (const Value value : values_used_by(*node)) {
        const Node* producer = value->producer;
        if (producer == nullptr || (!is_copied(*producer) && !inside.contains(producer))) {
          copier.add_input(value);
        }
      }
    }
    for (const Node* node : nodes) copier.copy_node(*node);
    segment.graph->body.results = copier.copies_of(outputs);
  }
  for (const Value output : outputs) segment.graph->output_names.push_back(bundle_name(output));
  remove_dead_nodes(*segment.graph);
  return segment;
}

}  // namespace opcast
