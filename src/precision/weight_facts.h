// What one pass over a float constant tells about it.
#pragma once

#include <array>
#include <unordered_map>

#include "ir/graph.h"

namespace opcast {

// Elements that are not finite count as 0.
struct WeightFacts {
  struct Norms {
    double largest = 0;
    double median = 0;
  };

  double peak = 0;
  double squared_norm = 0;
  double squared_error = 0;  // of rounding it to the narrow type
  // The L2 norms of its rows and of its columns, as a matrix whose rows are its first axis.
  std::array<Norms, 2> norms;
};
using FactsByValue = std::unordered_map<const ValueInfo*, WeightFacts>;

// Reads each float32 constant once, on two threads and in bounded memory.
FactsByValue scan_constants(const Graph& graph, DType narrow);

// Equal for constants that are views of one weight, such as a tied embedding and its transpose.
size_t storage_key(const Tensor& tensor);

}  // namespace opcast
