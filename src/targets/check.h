// Holds one ONNX node against the specification and a target.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "targets/target.h"

namespace opcast {

struct OnnxSchema;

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

// The condition among the target's that the node matches most surely, if any. A node can match one
// and still be legal, since a condition may rest on sizes or on other nodes.
struct Avoided {
  Condition::Match match = Condition::Match::No;
  const Condition* condition = nullptr;
};
Avoided find_avoided(const OnnxNode& node, const Target& target, int opset);

// An attribute's value or else its default, as text; for a list, each element's.
Strings attribute_texts(const OnnxNode& node, const OnnxSchema& schema, const std::string& name);

// The dtype of the data that a node works on, which names its kernel.
DType principal_dtype(const Node& node);

// Those on which both the opset and the target have `op`.
DTypeSet kernel_dtypes(Op op, const Target& target, int opset);
// Null if the target has no list of kernels, or none for the op.
const Target::Kernels* find_kernels(Op op, const Target& target, int opset);

// Whether `x` is a copy that is there to keep a target's optimiser from merging two nodes.
bool is_fence(Value x);

}  // namespace opcast
