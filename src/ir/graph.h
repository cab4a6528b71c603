// The IR: typed SSA values, nodes, and nested regions. Build it with builder/builder.h.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ir/attribute.h"
#include "ir/op.h"
#include "support/diagnostics.h"
#include "symbolic/dim.h"
#include "tensor/tensor.h"

namespace opcast {

class Builder;
class Graph;
struct Node;

// The rank is always known. For a sequence or an optional, dtype and shape are the element's.
struct Type {
  enum class Kind : uint8_t { Tensor, Sequence, Optional };
  DType dtype = DType::F32;
  Dims shape;
  Kind kind = Kind::Tensor;

  friend bool operator==(const Type&, const Type&) = default;
};
using Types = std::vector<Type>;
// "float32[batch,3]", "sequence<int64[]>"
std::string to_string(const Type& type);

struct ValueInfo {
  Graph* graph = nullptr;
  Node* producer = nullptr;  // null for a parameter of a region
  uint32_t id = 0;           // dense within the graph
  uint32_t uses = 0;         // set by `count_uses`; during a rewrite, an upper bound
  Type type;
  // The elements of a short int32 or int64 scalar or vector, where they are known as sizes.
  std::optional<Dims> contents;
  std::string name;                  // of a graph input or a weight; otherwise empty
  ValueInfo* replacement = nullptr;  // set by a rewrite
};

// A handle. A null Value stands for an omitted operand; asking it for its type is a bug, and
// throws IllTyped.
class Value {
 public:
  Value() = default;
  explicit Value(ValueInfo* info) : info_(info) {}
  explicit operator bool() const { return info_ != nullptr; }
  ValueInfo* operator->() const;
  ValueInfo* get() const { return info_; }
  friend bool operator==(Value, Value) = default;

  const Type& type() const;
  DType dtype() const;
  const Dims& shape() const;
  int64_t rank() const;
  // A negative axis counts from the end. Declines if there is no such axis.
  const Dim& dim(int64_t axis) const;
  Dim numel() const;

  // Each is null if it does not apply.
  const Tensor* constant() const;
  const Dims* contents() const;
  Node* produced_by(Op op) const;

  // The builder that is at work on this value's graph.
  Builder& builder() const;

 private:
  ValueInfo* info_ = nullptr;
};
using Values = std::vector<Value>;
Types types_of(const Values& values);

// Nodes in an order in which they can run. They may use the values of enclosing regions.
struct Region {
  Values parameters;
  std::vector<Node*> nodes;
  Values results;
};

struct Node {
  Op op = Op::Identity;
  Values inputs;
  Values outputs;
  Attributes attributes;
  std::vector<Region> regions;
  OriginPtr origin;  // may be null

  // Null past the end.
  Value input(size_t index) const { return index < inputs.size() ? inputs[index] : Value(); }
  Value output() const { return outputs.front(); }
};

// What an ONNX file says about itself. No pass relies on it, and it is written as it was.
struct Labels {
  std::string name, description, domain;
  int64_t version = 0;
  std::vector<Dims> output_shapes;  // for the first so many; an anonymous size says nothing
};

// Owns its nodes and values. The body's parameters and results are the model's inputs and outputs.
class Graph {
 public:
  Graph();
  ~Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  Region body;
  Strings output_names;  // one for each result of the body
  std::vector<std::pair<std::string, std::string>> metadata;
  Labels labels;
  Builder* builder = nullptr;  // the one at work, if any

  // The node belongs to no region yet.
  Node* new_node(Op op);
  Value new_value(Type type, Node* producer = nullptr);
  size_t value_count() const;
  // A symbol unlike any other, for a number that is known only at run time.
  Dim new_symbol(Interval range = {0, Interval::kMax});

 private:
  struct Arena;
  std::unique_ptr<Arena> arena_;
};

// Whether `dim` is a symbol from Graph::new_symbol, and so has no name that a user would know.
bool is_anonymous(const Dim& dim);

// Visits nested regions too, each before the node that holds it.
void for_each_node(const Region& region, const std::function<void(Node&)>& visit);
bool has_op(const Graph& graph, Op op);
void count_uses(Graph& graph);
// Drops the nodes that no result depends on, and leaves `uses` exact.
void remove_dead_nodes(Graph& graph);

}  // namespace opcast
