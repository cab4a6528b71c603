#include "legalise/dense_groups.h"

#include <algorithm>
#include <ranges>

#include "builder/ops.h"

namespace opcast {
namespace {

struct Group {
  const Node* cut = nullptr;
  std::vector<const Node*> steps;  // from the last to the first
};

bool treats_each_row_alone(const Node& node) {
  return node.op == Op::Cast || (node.op == Op::MatMul && node.input(1).rank() == 2);
}

bool holds_only(Value sizes, const Dim& size) {
  return sizes && sizes.contents() != nullptr && *sizes.contents() == Dims{size};
}

// `part` as a function of the rows from `start` on, of a matrix that has `count` in all.
std::optional<Group> group_of(Value part, const Dim& start, const Dim& count) {
  Group group;
  Value x = part;
  for (; x->producer != nullptr && treats_each_row_alone(*x->producer); x = x->producer->input(0)) {
    group.steps.push_back(x->producer);
  }
  const Node* cut = group.cut = x.produced_by(Op::Slice);
  if (cut == nullptr || x.rank() != 2 || cut->input(0).dim(0) != count) return std::nullopt;
  const bool takes_its_rows = holds_only(cut->input(1), start) &&
                              holds_only(cut->input(2), start + part.dim(0)) &&
                              holds_only(cut->input(3), 0) && !cut->input(4);
  return takes_its_rows ? std::optional(group) : std::nullopt;
}

// All parts but the last, which fills the rows that no group has. None if `node` is anything else.
std::vector<Group> rejected_groups(const Node& node, const Legality& legality) {
  if (node.op != Op::Concat || node.attributes.int_or("axis", 0) != 0) return {};
  const Node* rest = node.inputs.back().produced_by(Op::ConstantOfShape);
  if (rest == nullptr || !legality.obstacle(*rest)) return {};
  std::vector<Group> groups;
  Dim start = 0;
  for (size_t index = 0; index + 1 < node.inputs.size(); ++index) {
    std::optional<Group> group = group_of(node.input(index), start, node.output().dim(0));
    if (!group) return {};
    groups.push_back(std::move(*group));
    start = start + node.input(index).dim(0);
  }
  return groups;
}

Value on_all_rows(const Group& group) {
  Value x = group.cut->input(0);
  for (const Node* step : std::views::reverse(group.steps)) {
    x = step->op == Op::Cast ? cast(x, step->output().dtype()) : matmul(x, step->input(1));
  }
  return x;
}

}  // namespace

void compute_groups_densely(Graph& graph, const Legality& legality, Diagnostics& diagnostics) {
  bool is_needed = false;
  for_each_node(graph.body,
                [&](const Node& node) { is_needed |= !rejected_groups(node, legality).empty(); });
  if (!is_needed) return;
  Builder b(graph, diagnostics);
  b.rewrite([&](const Node& node) -> std::optional<Values> {
    const std::vector<Group> groups = rejected_groups(node, legality);
    if (groups.empty()) return std::nullopt;
    const Tensor& fill = node.inputs.back()->producer->attributes.at("value").as_tensor();
    const Value row = iota_along(b, node.output().dim(0), 0, 2);
    Value result = reshape(b.constant(fill), {});
    for (const Group& group : std::views::reverse(groups)) {
      result = where(less(row, group.cut->input(2)), on_all_rows(group), result);
    }
    return Values{result};
  });
}

}  // namespace opcast
