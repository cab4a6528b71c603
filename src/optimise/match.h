// Questions that the rewrites ask about values.
#pragma once

#include <cstdint>
#include <optional>

#include "ir/graph.h"

namespace opcast {

// No rewrite looks further back than this many nodes, which keeps each pass linear.
inline constexpr int kLookBack = 12;

// The producer, if it is `op` and nothing else needs the value.
Node* sole_use_of(Value value, Op op);
// The node with other operands, and its type inferred again.
Value with_inputs(const Node& node, Values inputs);

// Whether it is a reshape of any kind, or a transpose.
bool is_layout(Op op);

Ints permutation_of(const Node& transpose);
std::optional<Ints> constant_ints(Value value);
// A one-element constant that lies within float32's rounding of `number`.
bool is_about(Value value, double number);

Value before_reshapes(Value value);
// Whether the elements are 0, 1, 2, ... in row-major order.
bool counts_from_zero(Value value);

// A binary node's operands, if just one is constant.
struct WithConstant {
  Value variable;
  Value constant;
};
std::optional<WithConstant> split_off_constant(const Node& node);

// A stretch of one static axis of `whole`, from a Slice or a Split.
struct Part {
  Value whole;
  int64_t axis = 0;
  int64_t start = 0;
  int64_t length = 0;
};
std::optional<Part> as_part(Value value);

// About how many nodes `reshape_simply` adds.
int reshape_cost(const Dims& from, const Dims& to);
// By Squeeze or Unsqueeze where one will do, since they need no sizes.
Value reshape_simply(Value x, const Dims& shape);

}  // namespace opcast
