// What a rewrite cannot see by looking back from its node: a value's other users.
#pragma once

#include <cstddef>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/graph.h"

namespace opcast {

// Taken before a pass. It only says which rewrites pay; none depends on it to be right.
class Survey {
 public:
  explicit Survey(const Graph& graph);

  // Whether a changed copy of this constant would be stored beside the original.
  bool is_shared_weight(Value constant) const;
  // If this Slice and its siblings tile one axis: their lengths, in order. Else null.
  const Ints* sibling_lengths(const Node& slice) const;
  // Whether every slab that is selected from one tensor goes through this same layout step.
  bool is_common_to_slabs(const Node& layout) const { return common_.contains(&layout); }

 private:
  using Users = std::vector<const Node*>;
  void find_tiling(const Users& slices);
  void find_common_layout(Users slabs, const std::vector<const Node*>& last_user);

  std::unordered_map<std::string, size_t> constants_named_;
  std::vector<Ints> tilings_;
  std::unordered_map<const Node*, size_t> tiling_of_;
  std::unordered_set<const Node*> common_;
};

// Whether the node takes one position of the first axis, which it drops.
bool selects_slab(const Node& node);

}  // namespace opcast
