#include "legalise/branch_copies.h"

#include <algorithm>
#include <unordered_set>

#include "legalise/rewrites.h"

namespace opcast {
namespace {

bool may_be_a_view(const Node& node) {
  return has_trait(node.op, kKeepsOrder) || node.op == Op::Cast || node.op == Op::Slice ||
         node.op == Op::Expand;
}

bool is_outer(Value x, const Region& side) {
  return x.type().kind == Type::Kind::Tensor && x.constant() == nullptr &&
         std::ranges::find(side.nodes, x->producer) == side.nodes.end();
}

Values with_own_results(Builder& b, const Node& branch) {
  std::vector<Region> sides = branch.regions;
  for (size_t side = 0; side < sides.size(); ++side) {
    b.extend(sides[side], [&] {
      for (Value& x : sides[side].results) {
        if (is_outer(x, sides[side])) {
          x = fenced(x);
        } else if (x.constant() != nullptr && x.numel() != 0) {
          // The target would fold a copy of a constant, but not a choice by the If's condition.
          const Value holds = reshape(branch.input(0), {});
          x = side == 0 ? where(holds, x, 0) : where(holds, 0, x);
        }
      }
    });
  }
  return b.emit_typed(Op::If, branch.inputs, {}, types_of(branch.outputs), std::move(sides));
}

}  // namespace

bool copy_into_branches(Graph& graph, Diagnostics& diagnostics) {
  std::unordered_set<const Node*> pending;
  for_each_node(graph.body, [&](const Node& branch) {
    if (branch.op != Op::If) return;
    pending.insert(&branch);
    for (const Region& side : branch.regions) {
      for (const Node* node : side.nodes) {
        if (may_be_a_view(*node) && is_outer(node->input(0), side)) pending.insert(node);
      }
    }
  });
  if (pending.empty()) return false;
  Builder b(graph, diagnostics, Builder::SizeMode::Concrete);
  b.rewrite([&](const Node& node) -> std::optional<Values> {
    if (pending.erase(&node) == 0) return std::nullopt;
    if (node.op == Op::If) return with_own_results(b, node);
    Values inputs = node.inputs;
    inputs[0] = fenced(inputs[0]);
    return b.emit_typed(node.op, inputs, node.attributes, types_of(node.outputs));
  });
  return true;
}

}  // namespace opcast
