#include "build/verify.h"

#include <algorithm>

#include "build/infer.h"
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

void check_if(const Node& node) {
  require(node.regions.size() == 2, "it needs two regions");
  require(node.input(0).dtype() == DType::Bool, "the condition is not bool");
  for (const Region& branch : node.regions) {
    require(branch.parameters.empty() && branch.results.size() == node.outputs.size(),
            "a branch has parameters, or the wrong number of results");
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      require_fit(branch.results[i].type(), node.outputs[i].type());
    }
  }
}

void check_loop(const Node& node) {
  require(node.regions.size() == 1, "it needs one region");
  const Region& body = node.regions[0];
  const size_t carried = std::max<size_t>(node.inputs.size(), 2) - 2;
  require(body.parameters.size() == carried + 2 && node.outputs.size() >= carried &&
              body.results.size() == node.outputs.size() + 1,
          "the body has the wrong number of parameters or results");
  require(body.results[0].dtype() == DType::Bool, "the body's condition is not bool");
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    Type expected = node.outputs[i].type();
    if (i < carried) {
      require_fit(node.inputs[i + 2].type(), body.parameters[i + 2].type());
      require_fit(body.parameters[i + 2].type(), expected);
    } else {
      require(!expected.shape.empty(), "a scanned result has no axis for the iterations");
      expected.shape.erase(expected.shape.begin());
    }
    require_fit(body.results[i + 1].type(), expected);
  }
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
        const std::string source = node->origin ? cat(" from ", node->origin->op) : "";
        throw InternalError(cat(node->op, source, ": ", fault.what()));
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
    if (node.op == Op::If) return check_if(node);
    if (node.op == Op::Loop) return check_loop(node);
    require(node.regions.empty() || node.op == Op::Torch, "it takes no regions");
    if (node.op == Op::Sizes) require(node.output().contents(), "it has no contents");
    if (const Tensor* tensor = node.output().constant()) {
      require_fit(node.output().type(), {tensor->dtype(), to_dims(tensor->shape())});
    }
    if (!has_type_rule(node.op)) return;
    const Types inferred = infer_types(scratch_, node.op, node.inputs, node.attributes);
    for (size_t i = 0; i < std::min(inferred.size(), node.outputs.size()); ++i) {
      require_fit(node.outputs[i].type(), inferred[i]);
    }
  }

  const Graph& graph_;
  Graph scratch_;  // takes the symbols that inference makes up
  std::vector<State> states_;
};

}  // namespace

void verify_graph(const Graph& graph) {
  try {
    Verifier(graph).check(graph.body);
  } catch (const Declined& fault) {
    throw InternalError(fault.what());
  }
}

}  // namespace opcast
