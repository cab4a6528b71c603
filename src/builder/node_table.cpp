#include "builder/node_table.h"

#include <algorithm>
#include <utility>

#include "tensor/elements.h"

namespace opcast {
namespace {

bool same_kind_of_result(Value a, Value b) {
  return a.dtype() == b.dtype() && a.rank() == b.rank() && a.type().kind == b.type().kind;
}

// Weights are one only if they are tied. Those that merely hold equal numbers keep their names.
const Elements* weight_recipe(const Node& node) {
  const bool is_weight = node.op == Op::Constant && !node.output()->name.empty();
  return is_weight ? &node.output().constant()->elements() : nullptr;
}

bool computes_the_same(const Node& a, const Node& b) {
  const Elements* first = weight_recipe(a);
  const Elements* second = weight_recipe(b);
  if (first || second) {
    return first && second && a.output().type() == b.output().type() && first->same_recipe(*second);
  }
  if (a.op != b.op || a.inputs != b.inputs || a.attributes != b.attributes) return false;
  if (!std::ranges::equal(a.outputs, b.outputs, same_kind_of_result)) return false;
  if (a.op == Op::Sizes) return a.output()->contents == b.output()->contents;
  // An empty sequence is told from another by its element's shape alone.
  return !a.inputs.empty() || a.output().type() == b.output().type();
}

}  // namespace

size_t NodeTable::hash(const Node& node) {
  if (const Elements* recipe = weight_recipe(node)) return recipe->recipe_hash();
  auto result = static_cast<size_t>(node.op);
  const auto mix = [&](size_t part) {
    result = (result ^ part) * 0x9E3779B97F4A7C15U;
    result ^= result >> 29U;
  };
  for (const Value input : node.inputs) mix(input ? input->id + size_t{1} : 0);
  for (const auto& [name, attribute] : node.attributes) mix(attribute.hash() + name.size());
  if (node.op == Op::Sizes && node.output().contents()) {
    for (const Dim& dim : *node.output().contents()) mix(dim.hash());
  }
  return result;
}

Node* NodeTable::find(const Node& node, size_t hash) const {
  for (size_t at = newest_[bucket_of(hash)]; at != 0; at = entries_[at - 1].older) {
    const Entry& entry = entries_[at - 1];
    if (entry.hash == hash && computes_the_same(*entry.node, node)) return entry.node;
  }
  return nullptr;
}

void NodeTable::link(size_t position) {
  Entry& entry = entries_[position - 1];
  entry.older = std::exchange(newest_[bucket_of(entry.hash)], position);
}

void NodeTable::insert(Node* node, size_t hash) {
  if (2 * entries_.size() >= newest_.size()) {
    newest_.assign(4 * newest_.size(), 0);
    for (size_t position = 1; position <= entries_.size(); ++position) link(position);
  }
  entries_.push_back({hash, node, 0});
  link(entries_.size());
}

void NodeTable::forget_since(size_t mark) {
  for (; entries_.size() > mark; entries_.pop_back()) {
    newest_[bucket_of(entries_.back().hash)] = entries_.back().older;
  }
}

}  // namespace opcast
