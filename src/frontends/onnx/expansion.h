// Keeps what a file's functions and subgraphs expand to within the limits of docs/trust.md.
#pragma once

#include <cstdint>

#include "frontends/onnx/model.h"

namespace opcast::onnx {

// A graph may be built many times, and each time counts. All of this throws FormatError.
class Expansion {
 public:
  // Refuses at once a model whose calls alone lead past the limit on nodes.
  explicit Expansion(const Model& model);

  // Returns how many nodes there have been.
  int64_t count(const FileNode& node);
  void count(const FileAttribute& attribute);
  // Without its nodes.
  void count(const FileGraph& graph);

 private:
  void count_name(const std::string& name);
  void count_bytes(uint64_t bytes);

  int64_t nodes_ = 0;
  uint64_t bytes_ = 0;
};

}  // namespace opcast::onnx
