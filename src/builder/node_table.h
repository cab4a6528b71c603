// Finds an earlier node that computes the same thing.
#pragma once

#include <cstddef>
#include <vector>

#include "ir/graph.h"

namespace opcast {

// Scoped: `forget_since` drops the nodes of a region, or of an attempt that was given up.
class NodeTable {
 public:
  static size_t hash(const Node& node);

  Node* find(const Node& node, size_t hash) const;
  void insert(Node* node, size_t hash);

  size_t mark() const { return entries_.size(); }
  void forget_since(size_t mark);

 private:
  // Positions in `entries_` count from 1, so that 0 ends a chain.
  struct Entry {
    size_t hash;
    Node* node;
    size_t older;  // in the same bucket
  };

  size_t bucket_of(size_t hash) const {
    return (hash * 0x9E3779B97F4A7C15U >> 32U) & (newest_.size() - 1);
  }
  void link(size_t position);

  // Flat, since a node-based map took a tenth of the time of a large graph.
  std::vector<Entry> entries_;
  std::vector<size_t> newest_ = std::vector<size_t>(64);  // of each bucket; a power of two of them
};

}  // namespace opcast
