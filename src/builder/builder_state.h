// The machinery behind Builder: the path that every node takes into the graph. Private to build/.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "builder/builder.h"
#include "builder/node_table.h"
#include "builder/size_table.h"

namespace opcast {

class Builder::State {
 public:
  State(Builder& builder, Graph& graph, Diagnostics& diagnostics, SizeMode mode);

  Graph& graph;
  Diagnostics& diagnostics;
  OriginPtr origin;
  size_t calls = 0;  // how often the origin was set

  // Builds into `region` while it lives; afterwards nothing in the region can be reused.
  class Scope {
   public:
    Scope(State& state, Region& region);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    State& state_;
    size_t mark_;
  };

  Node* new_node(Op op, Values inputs, Attributes attributes, Types types);
  // The values that stand for the node's outputs: its own if it joined the graph.
  Values add(Node& node);
  Value constant(Tensor tensor, std::string name);
  Value sizes(const Dims& dims, bool as_scalar);
  // Lets `value` be the source of a new symbol, until the current region ends.
  Dim name_element(Value value, Interval range);
  void learn_sizes(Value value);

  Region& current() const { return *regions_.back(); }
  size_t mark();
  void forget_since(size_t mark);
  void drop_nodes_since(size_t count);

  void rewrite(const Rewriter& rewriter);

 private:
  struct Mark {
    size_t nodes, sizes, named;
  };

  Values settle(Node& node);
  std::optional<Values> simplify(Node& node);
  std::optional<Values> fold(const Node& node);
  Value fold_sizes(Node& node);
  std::optional<Values> offer(Node& node);
  void append(Node& node);
  void replace(Node& node, const Values& replacements, size_t first_new_id);
  Value intern(Node& constant);

  Value try_sizes(const Dims& dims, bool as_scalar);
  void learn_region(const Region& region);

  void replay(Region& region, const std::vector<Node*>& nodes);
  void replay(Node& node);
  Value replay_sizes(const Node& node);

  Builder& builder_;
  SizeMode mode_;
  const Rewriter* rewriter_ = nullptr;
  std::vector<Region*> regions_;  // the body first
  bool is_front_end_;
  NodeTable constants_;
  NodeTable nodes_;
  SizeTable sizes_;
  Values named_;  // those given contents by `name_element`
  std::vector<Mark> marks_;
  uint64_t folded_bytes_ = 0;
  double folding_work_ = 0;
};

}  // namespace opcast
