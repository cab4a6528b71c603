// Finds the weights that can be quantised, and the nodes that use each.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace opcast {

struct Layer {
  enum class Kind : uint8_t {
    Product,      // MatMul or Gemm with a matrix on the right
    Table,        // Gather of a matrix's rows
    Convolution,  // transposed or not
    Other,
  };

  const Node* node = nullptr;
  Kind kind = Kind::Other;
  size_t operand = 0;  // that holds the weight
  Ints shape;          // of that operand
  Ints order;          // of its axes in the matrix; the first makes the rows

  int64_t channel_axis() const { return order.front(); }
  // A tensor like the matrix, in the operand's layout.
  Tensor restored(const Tensor& matrix) const;
};

struct Weight {
  std::string name;
  Tensor matrix;              // a row for each channel of the result, or each entry of a table
  std::vector<Layer> layers;  // several if it is tied

  bool has(Layer::Kind kind) const;
  bool has_only(Layer::Kind kind) const;
  bool is_tied_embedding() const { return has(Layer::Kind::Table) && has(Layer::Kind::Product); }
};

struct WeightSearch {
  const Strings& kept_modules;
  int64_t fewest_elements = 1;
  // Whether a convolution's input channels come last in each row, as integer kernels sum them.
  bool channels_last = false;
};

// A weight that some other node needs in floats is left out, since it would be stored twice.
std::vector<Weight> find_weights(const Graph& graph, const WeightSearch& search);

}  // namespace opcast
