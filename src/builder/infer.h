// Type inference: the result types of an op, from its operands and attributes.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "ir/graph.h"

namespace opcast {

// False for the few ops whose rule in ops.def is `declared`, since no operand tells their types.
bool has_type_rule(Op op);

// Sizes that cannot be proved different are taken to agree, and a certain mismatch declines, since
// a model can cause one. A size that only the run will tell becomes a new symbol of `graph`. A
// missing operand or one of the wrong dtype is the caller's bug, and throws IllTyped.
Types infer_types(Graph& graph, Op op, const Values& inputs, const Attributes& attributes,
                  std::span<const Region> regions = {});

// The type of a value that may be either. A size on which they disagree becomes a new symbol.
Type either_type(Graph& graph, const Type& a, const Type& b);

// The elements of an integer operand, if they are known as sizes.
std::optional<Dims> known_elements(Value value);
// A list that is operand `index` today, and was the attribute `name` in older opsets.
std::optional<Dims> known_list(const Values& inputs, const Attributes& attributes, size_t index,
                               std::string_view name);

// Where a slice of an axis of `size` begins, and how many elements it takes, by ONNX's rules.
struct SliceExtent {
  Dim first;
  Dim length;
};
SliceExtent slice_extent(const Dim& size, const Dim& start, const Dim& end, int64_t step);

}  // namespace opcast
