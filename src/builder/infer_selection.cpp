// Type rules for ops that pick elements by their values, or place them by indices.
#include <algorithm>

#include "builder/type_rules.h"

namespace opcast::type_rules {
namespace {

// The shape of the first operand, flattened if there is no `axis`, and the axis to select along.
std::pair<Dims, size_t> selected_axis(const Query& q) {
  if (!q.attributes.has("axis")) return {{q[0].numel()}, 0};
  return {q[0].shape(), q.axis(0, q[0].rank())};
}

}  // namespace

Types scatter(const Query& q) {
  q.require_one_dtype(q[0], q[2]);
  q.require_type(is_integer(q[1].dtype()), "the indices must be integers");
  return {q[0].type()};
}

// The distinct values, their first positions, each element's place among them, and their counts.
Types unique(const Query& q) {
  auto [shape, axis] = selected_axis(q);
  const Dim all = shape[axis];
  const Dim distinct = q.graph.new_symbol({0, all.range().high});
  shape[axis] = distinct;
  return {Type{q[0].dtype(), shape}, Type{DType::I64, {distinct}}, Type{DType::I64, {all}},
          Type{DType::I64, {distinct}}};
}

Types compress(const Query& q) {
  q.require_type(q[1].dtype() == DType::Bool, "the condition must be bool");
  auto [shape, axis] = selected_axis(q);
  shape[axis] = q.graph.new_symbol({0, shape[axis].range().high});
  return q.result(shape);
}

Types one_hot(const Query& q) {
  const Dims depth = q.list(1, "depth", {0, Interval::kMax});
  q.expect(depth.size() == 1, "the depth must be one number");
  Dims shape = q[0].shape();
  shape.insert(shape.begin() + static_cast<ptrdiff_t>(q.axis(-1, q[0].rank() + 1)), depth[0]);
  return {Type{q[2].dtype(), shape}};
}

Types suppression(const Query& q) {
  q.expect(q[0].rank() == 3 && q[1].rank() == 3, "the boxes and scores must have three axes");
  return {Type{DType::I64, {q.graph.new_symbol({0, q[1].numel().range().high}), 3}}};
}

Types term_counts(const Query& q) {
  const Ints& columns = q.attributes.at("ngram_indexes").as_ints();
  q.expect(!columns.empty() && std::ranges::min(columns) >= 0, "it needs a column for each term");
  q.expect(q[0].rank() == 1 || q[0].rank() == 2, "it needs one or two axes");
  Dims shape = q[0].shape();
  shape.back() = Dim(std::ranges::max(columns)) + 1;
  return {Type{DType::F32, shape}};
}

}  // namespace opcast::type_rules
