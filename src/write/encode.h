// Turns the IR into the protobuf bytes of a model, all but those of its initializers.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "write/write.h"

namespace opcast {

// A tensor below this is kept in the model itself, where shape inference can see it.
inline constexpr uint64_t kInlineTensorBytes = 1024;

struct Initializer {
  std::string name;
  Tensor tensor;
};

// The members are in the order of the file.
struct EncodedModel {
  std::string before_graph;
  std::string graph_before_initializers;
  std::vector<Initializer> initializers;
  std::string graph_after_initializers;
  std::string after_graph;

  int ir_version = 0;
  uint64_t nodes = 0;
};

EncodedModel encode_model(const Graph& graph, const WriteOptions& options);

}  // namespace opcast
