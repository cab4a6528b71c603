#include "builder/verify.h"

#include <algorithm>

#include "builder/infer.h"
#include "support/error.h"

namespace opcast {
namespace {

bool fits(const Type& a, const Type& b) {
  const auto may_agree = [](const Dim& x, const Dim& y) {
    return !x.is_static() || !y.is_static() || x == y;
  };
  return a.kind == b.kind && a.dtype == b.dtype && std::ranges::equal(a.shape, b.shape, may_agree);
}

void require_fit(const Type& actual, const Type& expected) {
  if (!fits(actual, expected)) decline(cat("a value is ", actual, " where ", expected, " is due"));
}

[[noreturn]] void blame(const Node& node, const std::string& fault) {
  decline(cat(node.op, node.origin ? cat(" from ", node.origin->op) : "", ": ", fault));
}

class Verifier {
 public:
  explicit Verifier(const Graph& graph) : graph_(graph), states_(graph.value_count()) {}

  void check(const Region& region) {
    for (const Value parameter : region.parameters) define(parameter, nullptr);
    for (const Node* node : region.nodes) {
      try {
        check(*node);
      } catch (const Declined& fault) {
        blame(*node, fault.what());
      } catch (const IllTyped& fault) {
        blame(*node, fault.fault());
      }
    }
    for (const Value result : region.results) use(result);
    for (const Value parameter : region.parameters) states_[parameter->id] = State::Gone;
    for (const Node* node : region.nodes) {
      for (const Value output : node->outputs) states_[output->id] = State::Gone;
    }
  }

 private:
  enum class State : uint8_t { Undefined, Visible, Gone };

  State& state_of(Value value) {
    require(value->graph == &graph_, "a value belongs to another graph");
    return states_[value->id];
  }

  void define(Value value, const Node* producer) {
    require(state_of(value) == State::Undefined, "a value is defined twice");
    require(value->producer == producer, "a value names the wrong producer");
    state_of(value) = State::Visible;
  }

  void use(Value value) {
    require(state_of(value) != State::Undefined, "a value is used before it is defined");
    require(state_of(value) != State::Gone, "a value is used outside its region");
  }

  void check(const Node& node) {
    for (const Value input : node.inputs) {
      if (input) use(input);
    }
    for (const Region& region : node.regions) check(region);
    require(!node.outputs.empty(), "it has no results");
    for (const Value output : node.outputs) define(output, &node);
    check_types(node);
  }

  void check_types(const Node& node) {
    require(
        node.regions.empty() || node.op == Op::If || node.op == Op::Loop || node.op == Op::Opaque,
        "it takes no regions");
    if (node.op == Op::Sizes) require(node.output().contents(), "it has no contents");
    // An empty optional has no operand to take its type from.
    if (!has_type_rule(node.op) || (node.op == Op::Optional && node.inputs.empty())) return;
    Attributes attributes = node.attributes;
    // Before opset 18, only the number of its outputs says how many equal parts a Split makes.
    if (node.op == Op::Split && !node.input(1)) attributes.set("num_outputs", node.outputs.size());
    const Types inferred = infer_types(scratch_, node.op, node.inputs, attributes, node.regions);
    require(node.regions.empty() || inferred.size() == node.outputs.size(),
            "its regions give the wrong number of results");
    for (size_t i = 0; i < std::min(inferred.size(), node.outputs.size()); ++i) {
      require_fit(node.outputs[i].type(), inferred[i]);
    }
  }

  const Graph& graph_;
  Graph scratch_;  // takes the symbols that inference makes up
  std::vector<State> states_;
};

}  // namespace

void verify_graph(const Graph& graph, const std::string& when) {
  try {
    Verifier(graph).check(graph.body);
  } catch (const Declined& fault) {
    throw InternalError(cat(when, when.empty() ? "" : ", ", fault.what()));
  }
}

}  // namespace opcast
