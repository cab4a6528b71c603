// Any run of reshapes and transposes cuts a tensor's axes into factors and reorders those. Seen
// that way, it takes one transpose and two reshapes at most.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "ir/graph.h"

namespace opcast {

class Shuffle {
 public:
  // Starts from a tensor whose elements are in their order.
  explicit Shuffle(const Dims& shape);

  // Reshapes to `shape` and transposes. False if an axis would cut across the factors so far.
  bool transpose(const Dims& shape, const Ints& order);

  // Reshape to `shape`, transpose by `order` unless that is empty, and reshape to the result's.
  struct Plan {
    Dims shape;
    Ints order;
    int cost = 0;  // in nodes
  };
  Plan cheapest_plan(const Dims& from, const Dims& to) const;

 private:
  struct Factor {
    Dim size;
    size_t place;  // among the factors, in the source's order
  };
  using Factors = std::vector<Factor>;

  static void merge_neighbours(Factors& factors);
  // For each factor, the consecutive axes of `shape` that make it up.
  static std::optional<std::vector<Ints>> axes_of(const Factors& factors, const Dims& shape);

  Factors factors_;  // in the result's order
};

}  // namespace opcast
