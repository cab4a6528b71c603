// Rewrites for runs of reshapes and transposes.
#include <algorithm>
#include <optional>
#include <vector>

#include "builder/ops.h"
#include "optimise/match.h"
#include "optimise/rewrites.h"
#include "optimise/shuffle.h"

namespace opcast {
namespace {

// Each node feeds the one before it in the list.
using Chain = std::vector<const Node*>;

const Node* layout_producer(Value value) {
  return value->producer && is_layout(value->producer->op) ? value->producer : nullptr;
}

int cost_of(const Node& node) {
  return node.op == Op::Reshape && !node.input(1).constant() ? 2 : 1;
}

bool transposes(const Chain& chain) {
  return std::ranges::any_of(chain, [](const Node* node) { return node->op == Op::Transpose; });
}

std::optional<Shuffle> shuffle_of(const Chain& chain) {
  Shuffle shuffle(chain.back()->input(0).shape());
  for (const Node* node : Chain(chain.rbegin(), chain.rend())) {
    if (node->op != Op::Transpose) continue;
    if (!shuffle.transpose(node->input(0).shape(), permutation_of(*node))) return std::nullopt;
  }
  return shuffle;
}

std::optional<Shuffle::Plan> plan_for(const Chain& chain) {
  const Dims& from = chain.back()->input(0).shape();
  const Dims& to = chain.front()->output().shape();
  if (!transposes(chain)) return Shuffle::Plan{from, {}, reshape_cost(from, to)};
  const std::optional<Shuffle> shuffle = shuffle_of(chain);
  if (!shuffle) return std::nullopt;
  Shuffle::Plan plan = shuffle->cheapest_plan(from, to);
  // Targets limit ranks, so the plan may use none above the model's own.
  const auto is_as_high = [&](const Node* node) {
    return node->input(0).shape().size() >= plan.shape.size();
  };
  if (plan.shape.size() > to.size() && std::ranges::none_of(chain, is_as_high)) return std::nullopt;
  return plan;
}

// The operand of an op that treats each row, along the last axis, alone and in the same way.
Value row_operand(const Node& node) {
  const auto is_row_constant = [](Value value) { return value.constant() && value.rank() <= 1; };
  if (node.op == Op::MatMul) {
    const Value weight = node.input(1);
    return weight.constant() && weight.rank() == 2 ? node.input(0) : Value();
  }
  if (!has_trait(node.op, kElementwise)) return {};
  Value rows;
  for (const Value input : node.inputs) {
    if (is_row_constant(input)) continue;
    if (rows || input.shape() != node.output().shape()) return {};
    rows = input;
  }
  return rows;
}

bool keeps_rows(const Node& transpose) {
  const Ints order = permutation_of(transpose);
  return !order.empty() && order.back() == std::ssize(order) - 1;
}

// Each takes the nodes of its kind that lead only to `value`, and moves `value` to before them.
Chain take_layout(Value& value) {
  Chain chain;
  while (std::ssize(chain) < kLookBack && value->uses <= 1 && layout_producer(value)) {
    chain.push_back(value->producer);
    value = value->producer->input(0);
  }
  return chain;
}

Chain take_row_ops(Value& value) {
  Chain chain;
  while (std::ssize(chain) < kLookBack && value->uses <= 1 && value->producer) {
    const Value rows = row_operand(*value->producer);
    if (!rows) break;
    chain.push_back(value->producer);
    value = rows;
  }
  return chain;
}

Value apply_row_ops(const Chain& chain, Value x) {
  for (auto node = chain.rbegin(); node != chain.rend(); ++node) {
    Values inputs = (*node)->inputs;
    std::ranges::replace(inputs, row_operand(**node), x);
    x = with_inputs(**node, inputs);
  }
  return x;
}

Value apply_layout(const Node& node, Value x) {
  return node.op == Op::Transpose ? transpose(x, permutation_of(node))
                                  : reshape_simply(x, node.output().shape());
}

}  // namespace

Value shorten_layout_chain(const Node& node) {
  // Two transposes are one whatever their sizes, also where the factors cannot be told.
  if (const Node* inner = node.input(0).produced_by(Op::Transpose);
      inner && node.op == Op::Transpose) {
    const Ints first = permutation_of(*inner);
    Ints order = permutation_of(node);
    for (int64_t& axis : order) axis = first[static_cast<size_t>(axis)];
    return transpose(inner->input(0), order);
  }

  Chain chain = {&node};
  Shuffle::Plan best;
  Value best_source;
  int best_gain = 0;
  int freed = cost_of(node);
  bool all_die = true;
  for (Value source = node.input(0); std::ssize(chain) < kLookBack;) {
    if (const std::optional<Shuffle::Plan> plan = plan_for(chain)) {
      // At equal cost, a reshape beats a transpose, and skipping a node may let it die later.
      const bool is_simpler = plan->order.empty() && (chain.size() > 1 || transposes(chain));
      const int gain = 2 * (freed - plan->cost) + (is_simpler ? 1 : 0);
      if (gain > 0 && gain >= best_gain) {
        best = *plan;
        best_source = source;
        best_gain = gain;
      }
    }
    const Node* earlier = layout_producer(source);
    if (!earlier) break;
    all_die = all_die && source->uses <= 1;
    if (all_die) freed += cost_of(*earlier);
    chain.push_back(earlier);
    source = earlier->input(0);
  }
  if (!best_source) return {};
  Value x = reshape_simply(best_source, best.shape);
  if (!best.order.empty()) x = transpose(x, best.order);
  return reshape_simply(x, node.output().shape());
}

// Attention layers transpose, project, and transpose again. A projection does not care about the
// order of its rows, so one transpose can cross it and merge with the other.
Value join_transposes_across_rows(const Node& node) {
  Value value = node.input(0);
  const Chain after = take_layout(value);
  const Chain row_ops = take_row_ops(value);
  if (row_ops.empty()) return {};
  const Value rows = value;
  const Chain before = take_layout(value);
  if (!transposes(before)) return {};

  const bool changes_rows = std::ranges::any_of(row_ops, [](const Node* row_op) {
    return std::ranges::any_of(
               row_op->inputs,
               [](Value input) { return input.constant() && input.numel() != 1; }) ||
           row_op->op == Op::MatMul;
  });
  if (const Node& first = *before.front();
      first.op == Op::Transpose && (!changes_rows || keeps_rows(first))) {
    Value x = apply_layout(first, apply_row_ops(row_ops, first.input(0)));
    for (auto step = after.rbegin(); step != after.rend(); ++step) x = apply_layout(**step, x);
    return apply_layout(node, x);
  }
  if (after.empty() && (!changes_rows || keeps_rows(node))) {
    std::optional<Shuffle> shuffle = shuffle_of(before);
    if (!shuffle || !shuffle->transpose(rows.shape(), permutation_of(node))) return {};
    return apply_row_ops(row_ops, apply_layout(node, rows));
  }
  return {};
}

// Query, key and value come from one tensor and are then laid out alike: do that once.
Value hoist_layout_above_select(const Node& node, const Survey& survey) {
  const Node* select = node.input(0).produced_by(Op::Gather);
  if (!select || !selects_slab(*select) || !survey.is_common_to_slabs(node)) return {};
  const Value whole = select->input(0);
  if (node.op == Op::Transpose) {
    Ints order = {0};
    for (const int64_t axis : permutation_of(node)) order.push_back(axis + 1);
    return gather(transpose(whole, order), select->input(1), 0);
  }
  Dims shape = node.output().shape();
  shape.insert(shape.begin(), whole.dim(0));
  return gather(reshape_simply(whole, shape), select->input(1), 0);
}

}  // namespace opcast
