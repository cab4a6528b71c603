// Orders the nodes of a region into as few runs on one side as their dependencies allow.
#pragma once

#include <functional>
#include <vector>

#include "ir/graph.h"

namespace opcast {

struct Block {
  bool on_target = false;
  std::vector<const Node*> nodes;
};

// Constants and sizes are in no block: whoever uses one gets a copy.
bool is_copied(const Node& node);

// Its operands, and the values from outside that its regions use.
Values values_used_by(const Node& node);

// The blocks alternate sides, and none is empty.
std::vector<Block> schedule(const Region& region,
                            const std::function<bool(const Node&)>& on_target);

}  // namespace opcast
