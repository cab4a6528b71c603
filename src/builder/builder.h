// Adds nodes to a graph. As it goes it infers types, folds constants and size arithmetic, drops
// nodes that do nothing, and reuses equal nodes. builder/ops.h has a function for each common op.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace opcast {

// Offered each node that survives folding, before it joins the graph. It returns a value for each
// of the node's outputs, or nothing to keep the node. The nodes that it builds are offered in turn.
using Rewriter = std::function<std::optional<Values>(Node& node)>;

class Builder {
 public:
  // Symbolic keeps size arithmetic folded in Op::Sizes. Concrete spells it out with Shape nodes.
  enum class SizeMode : uint8_t { Symbolic, Concrete };

  // Appends to the graph's body. A graph has one builder at a time.
  Builder(Graph& graph, Diagnostics& diagnostics, SizeMode mode = SizeMode::Symbolic);
  ~Builder();
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Graph& graph() const;
  Diagnostics& diagnostics() const;
  bool strict() const;
  void note(NoteKind kind, std::string message);

  // New nodes get this origin.
  const OriginPtr& origin() const;
  void set_origin(OriginPtr origin);

  // Declines if the operands' shapes do not fit the op; see builder/infer.h.
  Value emit(Op op, Values inputs, Attributes attributes = {});
  Values emit_all(Op op, Values inputs, Attributes attributes = {});
  // For an op whose type rule is `declared`, or when the caller knows better than that rule.
  Values emit_typed(Op op, Values inputs, Attributes attributes, Types types,
                    std::vector<Region> regions = {});

  Value input(std::string name, Type type);
  // `name` is a weight's name in PyTorch. A constant folded from one weight is named after it.
  Value constant(Tensor tensor, std::string name = {});
  Value scalar(double value, DType dtype);
  Value integer(int64_t value, DType dtype = DType::I64);
  Value ints(const Ints& values);  // an int64 vector
  Value size(const Dim& dim);      // an int64 scalar
  Value sizes(const Dims& dims);   // an int64 vector
  // The value of a one-element integer or bool tensor: its contents, or else a new symbol.
  Dim as_dim(Value value, Interval range = {});

  // Builds a nested region. `body` gets the parameters and returns the results. Symbols that are
  // new in the parameters' shapes are defined by them.
  Region region(const Types& parameters, const std::function<Values(const Values&)>& body);
  // Adds to the end of a region that no node holds yet, such as a cast for a branch's result.
  void extend(Region& region, const std::function<void()>& body);

  // For trying one way and then another. Both calls must be made in the same region.
  struct Checkpoint {
    size_t nodes, log, notes;
  };
  Checkpoint checkpoint() const;
  std::vector<Node*> nodes_since(const Checkpoint& checkpoint) const;
  void roll_back(const Checkpoint& checkpoint);

  // Passes every node of the graph through folding and `rewriter`, in order, and a node's regions
  // before the node. Then removes dead nodes. Nothing can be emitted afterwards.
  void rewrite(const Rewriter& rewriter);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace opcast
