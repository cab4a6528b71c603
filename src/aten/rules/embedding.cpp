// Embedding tables and bags.

#include "aten/parts/indexing.h"
#include "aten/parts/numerics.h"
#include "aten/rule.h"

namespace opcast {
namespace {

enum BagMode : uint8_t { kSum, kMean, kMax };

// Scales down the rows that are looked up and are too long.
Arg lower_embedding_renorm(const Call& c) {
  const Value table = c.self();
  const Value indices = cast(flatten(c.tensor("indices")), DType::I64);
  if (indices.numel() == 0) return table;
  const Value rows = cast(gather(table, indices, 0), compute_type(table.dtype()));
  const double limit = c["max_norm"].number();
  const Value norms = c.call("linalg_vector_norm", {rows, c["norm_type"], Ints{1}, true});
  const Value scaled = rows * where(greater(norms, limit), limit / (norms + 1e-7), 1);
  return scatter_nd(table, unsqueeze(indices, {1}), cast(scaled, table.dtype()));
}

// For each of `count` positions, the last bag that starts at or before it.
Value bag_of_each(Value offsets, const Dim& count) {
  Builder& b = offsets.builder();
  const Value starts = scatter_combined(full(b, {count + 1}, 0, DType::I64), offsets,
                                        full_like(offsets, 1), 0, "add");
  return narrow(cumsum(starts, 0), 0, 0, count) - 1;
}

// Padding, and what lies past the last offset, go to a spare bag that is dropped.
Value embedding_bag(const Call& c) {
  Builder& b = c.builder();
  const Value table = c.tensor("weight");
  const Value indices = cast(flatten(c.tensor("indices")), DType::I64);
  const Value offsets = cast(c.tensor("offsets"), DType::I64);
  const int64_t mode = c["mode"].integer();
  require(mode >= kSum && mode <= kMax, "unknown mode");
  const Dim bags = offsets.dim(0) - (c.flag("include_last_offset") ? 1 : 0);
  const DType wide = compute_type(table.dtype());

  Value bag = bag_of_each(offsets, indices.dim(0));
  // In the public overload a negative padding index counts from the end; elsewhere it means none.
  const bool wraps = c.schema().overload == "padding_idx";
  if (c.has("padding_idx") && (wraps || c["padding_idx"].integer() >= 0)) {
    const int64_t padding = c["padding_idx"].integer();
    bag = where(equal(indices, padding < 0 ? table.dim(0) + padding : Dim(padding)), bags, bag);
  }
  Value rows = cast(gather(table, indices, 0), wide);
  if (c.has("per_sample_weights")) {
    rows = rows * unsqueeze(cast(flatten(c.tensor("per_sample_weights")), wide), {1});
  }
  const double start = mode == kMax ? -kInfinity : 0.0;
  Value result =
      scatter_combined(full(b, {bags + 1, table.dim(1)}, start, wide),
                       spread_along(bag, 0, rows.shape()), rows, 0, mode == kMax ? "max" : "add");
  if (mode != kSum) {
    const Value ones = full(b, bag.shape(), 1, wide);
    const Value sizes =
        unsqueeze(scatter_combined(full(b, {bags + 1}, 0, wide), bag, ones, 0, "add"), {1});
    result = mode == kMean ? result / maximum(sizes, 1) : where(greater(sizes, 0), result, 0);
  }
  return cast(narrow(result, 0, 0, bags), table.dtype());
}

}  // namespace

void add_embedding_rules(LoweringRules& rules) {
  rules.add("embedding",
            [](const Call& c) { return gather(c.tensor("weight"), c.tensor("indices"), 0); });
  rules.add("embedding_renorm", lower_embedding_renorm);
  // The other results serve the backward pass, and differ between PyTorch's own kernels.
  rules.add({"embedding_bag", "_embedding_bag", "_embedding_bag_forward_only"}, [](const Call& c) {
    return Args{embedding_bag(c), Arg(), Arg(), Arg()};
  });
}

}  // namespace opcast
