#include "legalise/legalise.h"

#include <algorithm>
#include <utility>

#include "legalise/branch_copies.h"
#include "legalise/branch_sizes.h"
#include "legalise/dense_groups.h"
#include "legalise/float_quantization.h"
#include "legalise/half_constants.h"
#include "legalise/plain_axes.h"
#include "legalise/ranges.h"
#include "legalise/search.h"
#include "legalise/spelling.h"

namespace opcast {
namespace {

void check_boundary_value(Value x, const std::string& what, const Target& target,
                          Diagnostics& diagnostics) {
  const auto refuse = [&](const std::string& limit, std::string advice) {
    diagnostics.refuse(
        {x->producer != nullptr ? x->producer->origin : nullptr, to_string(x.type()),
         cat("the target ", target.name, " ", limit, ", a limit which ", what, " breaks"),
         std::move(advice)});
  };
  if (!(target.dtypes | target.boundary_dtypes).has(x.dtype())) {
    refuse(cat("has no ", x.dtype()), "give the model another dtype there");
  } else if (target.highest_rank && x.rank() > *target.highest_rank) {
    refuse(cat("takes at most ", *target.highest_rank, " axes"), "merge some axes in the model");
  } else if (target.static_shapes && !is_static(x.shape())) {
    refuse("takes static shapes only", "pin each dynamic axis to one size");
  }
}

// The condition, if any, under which the target cannot have `x` as an output.
const Condition* avoided_as_result(Value x, const Legality& legality) {
  const OnnxNode copy(Node{.op = Op::Identity, .inputs = {x}, .outputs = {x}});
  for (const Condition& condition : legality.target().avoided_results) {
    if (condition.match(copy, legality.opset()) == Condition::Match::Yes) return &condition;
  }
  return nullptr;
}

// Whether there was any that the target cannot take straight from its node.
bool fence_avoided_results(Graph& graph, const Legality& legality, Diagnostics& diagnostics) {
  std::optional<Builder> b;
  for (Value& x : graph.body.results) {
    const Condition* condition = avoided_as_result(x, legality);
    if (condition == nullptr || condition->watched_operands(1).empty()) continue;
    if (!b) b.emplace(graph, diagnostics, Builder::SizeMode::Concrete);
    x = fenced(x);
  }
  return b.has_value();
}

void check_result(Value x, const std::string& name, const Legality& legality,
                  Diagnostics& diagnostics) {
  const std::string what = cat("the output '", name, "'");
  check_boundary_value(x, what, legality.target(), diagnostics);
  if (const Condition* condition = avoided_as_result(x, legality)) {
    diagnostics.refuse({x->producer != nullptr ? x->producer->origin : nullptr, to_string(x.type()),
                        cat("the target ", legality.target().name, " cannot give ", what,
                            ", where ", condition->text()),
                        "give that output another shape or dtype"});
  }
}

// An empty input that is returned as it is has no node to be rewritten.
void make_empty_results_constant(Graph& graph, Builder& b) {
  for (Value& x : graph.body.results) {
    if (x.type().kind == Type::Kind::Tensor && is_static(x.shape()) && x.numel() == Dim(0)) {
      x = b.constant(Tensor::from_bytes(x.dtype(), static_values(x.shape()), {}));
    }
  }
}

void rewrite_illegal_nodes(Graph& graph, const Legality& legality, Diagnostics& diagnostics) {
  Builder b(graph, diagnostics, Builder::SizeMode::Concrete);
  make_empty_results_constant(graph, b);
  RewriteSearch search(b, legality);
  b.rewrite([&](Node& node) { return search.visit(node); });
}

void note_narrowed_int64(const Graph& graph, const Target& target, Diagnostics& diagnostics) {
  const auto may_not_fit = [](Value x) {
    return x && x.dtype() == DType::I64 && !contains(dtype_range(DType::I32), value_range(x));
  };
  // An index that does not fit is out of bounds in any case, and a slice's end is clamped.
  const auto computes_on = [&](const Node& node) {
    return principal_dtype(node) == DType::I64 && has_trait(node.op, kOverflows) &&
           may_not_fit(node.output());
  };
  const Node* first = nullptr;
  for_each_node(graph.body, [&](const Node& node) {
    if (first == nullptr && !node.outputs.empty() && computes_on(node)) first = &node;
  });
  if (first == nullptr &&
      std::none_of(graph.body.results.begin(), graph.body.results.end(), may_not_fit))
    return;
  diagnostics.note(
      NoteKind::Overflow,
      cat("the target ", target.name, " computes int64 in 32 bits, so larger values go wrong"),
      first != nullptr ? first->origin : nullptr);
}

// Some dtypes may only come in and go out, so a cast to one must be the last thing done.
void check_boundary_dtypes_stay_outside(const Graph& graph, const Target& target,
                                        Diagnostics& diagnostics) {
  for_each_node(graph.body, [&](const Node& node) {
    if (node.op != Op::Cast || !target.boundary_dtypes.has(node.input(0).dtype())) return;
    if (node.input(0)->producer == nullptr || is_foreign(*node.input(0)->producer)) return;
    diagnostics.refuse({node.origin, to_string(node.input(0).type()),
                        cat("the target ", target.name, " has ", node.input(0).dtype(),
                            " only for inputs and outputs"),
                        "compute in int32 or float32 there"});
  });
}

void spell_region(Graph& graph, Region& region, int opset) {
  std::vector<Node*> nodes;
  nodes.reserve(region.nodes.size());
  for (Node* node : region.nodes) {
    if (node->op != Op::Constant && !is_foreign(*node)) {
      OnnxNode spelled = spell(*node, opset);
      node->op = spelled.op;
      node->attributes = std::move(spelled.attributes);
      node->inputs.clear();
      for (const OnnxNode::Input& input : spelled.inputs) {
        if (!input.literal) {
          node->inputs.push_back(input.value);
          continue;
        }
        Node* constant = nodes.emplace_back(graph.new_node(Op::Constant));
        constant->attributes.set("value", *input.literal);
        constant->outputs = {
            graph.new_value({input.dtype(), to_dims(input.literal->shape())}, constant)};
        node->inputs.push_back(constant->output());
      }
    }
    for (Region& nested : node->regions) spell_region(graph, nested, opset);
    nodes.push_back(node);
  }
  region.nodes = std::move(nodes);
}

}  // namespace

void legalise(Graph& graph, const Target& target, int opset, Diagnostics& diagnostics) {
  const size_t earlier_refusals = diagnostics.refusals.size();
  for (const Value input : graph.body.parameters) {
    check_boundary_value(input, cat("the input '", input->name, "'"), target, diagnostics);
  }
  // Every node that uses such an input would only repeat the refusal.
  if (diagnostics.refusals.size() > earlier_refusals) return;
  if (target.narrows_int64 && !target.int32) note_narrowed_int64(graph, target, diagnostics);

  const Legality legality(target, opset, diagnostics.strict);
  simulate_rejected_quantization(graph, legality, diagnostics);
  compute_groups_densely(graph, legality, diagnostics);
  if (target.highest_rank) lower_ranks(graph, *target.highest_rank, diagnostics);
  if (target.highest_rank && target.static_shapes) {
    // A decomposition may pass through more axes than the target has, and fit once they are merged.
    Target roomy = target;
    roomy.highest_rank.reset();
    rewrite_illegal_nodes(graph, Legality(roomy, opset, diagnostics.strict), diagnostics);
    if (diagnostics.refusals.size() > earlier_refusals) return;
    lower_ranks(graph, *target.highest_rank, diagnostics);
  }
  rewrite_illegal_nodes(graph, legality, diagnostics);
  if (diagnostics.refusals.size() > earlier_refusals) return;
  if (target.checks_both_branches && fit_sizes_in_branches(graph, diagnostics)) {
    rewrite_illegal_nodes(graph, legality, diagnostics);
  }
  if (target.overwrites_in_branches && copy_into_branches(graph, diagnostics)) {
    rewrite_illegal_nodes(graph, legality, diagnostics);
  }
  if (fence_avoided_results(graph, legality, diagnostics)) {
    rewrite_illegal_nodes(graph, legality, diagnostics);
  }

  if (diagnostics.refusals.size() > earlier_refusals) return;
  for (size_t index = 0; index < graph.body.results.size(); ++index) {
    const std::string name =
        index < graph.output_names.size() ? graph.output_names[index] : to_string(index);
    check_result(graph.body.results[index], name, legality, diagnostics);
  }
  if (target.narrows_float32) fit_constants_to_float16(graph, target, diagnostics);
  if (!target.boundary_dtypes.empty())
    check_boundary_dtypes_stay_outside(graph, target, diagnostics);
}

void spell_for_opset(Graph& graph, const Target& /*target*/, int opset) {
  spell_region(graph, graph.body, opset);
  remove_dead_nodes(graph);
}

void verify_legal(const Graph& graph, const Target& target, int opset) {
  for_each_node(graph.body, [&](const Node& node) {
    if (is_foreign(node)) return;
    if (const std::optional<Violation> violation = find_violation(OnnxNode(node), target, opset)) {
      throw InternalError(cat("an illegal node was about to be written: ", violation->reason));
    }
  });
}

}  // namespace opcast
