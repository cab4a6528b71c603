// Holds one ONNX node against the specification and a target.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "targets/target.h"

namespace opcast {

// A node as the file would have it, which need not be in any graph.
struct OnnxNode {
  // A value, or a constant that has no value yet, or neither if it is omitted.
  struct Input {
    Value value;
    std::optional<Tensor> literal;

    explicit operator bool() const { return value || literal; }
    const Tensor* constant() const;
    DType dtype() const { return literal ? literal->dtype() : value.dtype(); }
    int64_t rank() const { return literal ? literal->rank() : value.rank(); }
  };

  explicit OnnxNode(const Node& node);

  Op op;
  std::vector<Input> inputs;
  Values outputs;
  Attributes attributes;
};

struct Violation {
  enum class Kind : uint8_t { Missing, Form, Dtype };
  Kind kind;
  std::string reason;
};

// A fault of form is reported before one of dtype, since a cast would not cure it.
std::optional<Violation> find_violation(const OnnxNode& node, const Target& target, int opset);

// The dtype of the data that a node works on, which names its kernel.
DType principal_dtype(const Node& node);

// Those on which both the opset and the target have `op`.
DTypeSet kernel_dtypes(Op op, const Target& target, int opset);
// Null if the target has no list of kernels, or none for the op.
const Target::Kernels* find_kernels(Op op, const Target& target, int opset);

}  // namespace opcast
