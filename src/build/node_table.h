// Finds an earlier node that computes the same thing.
#pragma once

#include <cstddef>
#include <unordered_map>
#include <utility>
#include <vector>

#include "ir/graph.h"

namespace opcast {

// False for random ops, and for those whose meaning opcast does not know.
bool is_deterministic(Op op);

// Scoped: `forget_since` drops the nodes of a region, or of an attempt that was given up.
class NodeTable {
 public:
  static size_t hash(const Node& node);

  Node* find(const Node& node, size_t hash) const;
  void insert(Node* node, size_t hash);

  size_t mark() const { return log_.size(); }
  void forget_since(size_t mark);

 private:
  std::unordered_multimap<size_t, Node*> nodes_;
  std::vector<std::pair<size_t, Node*>> log_;
};

}  // namespace opcast
