// Reading elements by position or by mask.
#include "aten/parts/indexing.h"
#include "aten/rule.h"

namespace opcast {
namespace {

Arg lower_gather(const Call& c) {
  const Value x = at_least_vector(c.self());
  const Value index = c.tensor("index");
  if (index.numel() == 0) return full(c.builder(), index.shape(), 0, x.dtype());
  const Value picked = gather_elements(x, at_least_vector(index), c.axis("dim", x));
  return index.rank() == 0 ? squeeze(picked, {0}) : picked;
}

Arg lower_index_select(const Call& c) {
  const Value x = c.self();
  if (x.rank() == 0) return x;
  return gather(x, at_least_vector(c.tensor("index")), c.axis("dim", x));
}

Value take(Value x, Value index) {
  if (index.numel() == 0) return full(x.builder(), index.shape(), 0, x.dtype());
  return gather(flatten(x), index, 0);
}

Arg lower_take_along_dim(const Call& c) {
  const Value x = c.self();
  const Value index = c.tensor("indices");
  if (!c.has("dim")) return take(x, flatten(index));
  require(x.rank() == index.rank(), "the input and the indices differ in rank");
  if (x.rank() == 0) return x;
  const int64_t axis = c.axis("dim", x);
  const auto across = [axis](Value other) {
    Dims shape = other.shape();
    shape[axis] = 1;
    return shape;
  };
  return c.call("gather", {expand(x, across(index)), axis, expand(index, across(x))});
}

Arg lower_masked_select(const Call& c) {
  const Value x = expand(c.self(), c.tensor("mask").shape());
  if (x.numel() == 0) return flatten(x);
  const Value mask = expand(c.tensor("mask"), x.shape());
  return gather(flatten(x), nonzero_coordinates(flatten(mask)).front(), 0);
}

// [count, rank]
Value nonzero(Value x) {
  if (x.numel() == 0) return full(x.builder(), {0, x.rank()}, 0, DType::I64);
  const Value table = emit(Op::NonZero, {cast(at_least_vector(x), DType::Bool)});
  return narrow(swap_axes(table, 0, 1), 1, 0, x.rank());
}

// Users call this for targets where no size may depend on the data, so it avoids NonZero.
Arg lower_nonzero_static(const Call& c) {
  Builder& b = c.builder();
  const Value x = c.self();
  const Dim size = c["size"].dim();
  const Dim filler = c["fill_value"].dim();
  if (x.rank() == 0 || x.numel() == 0 || size == 0) {
    return full(b, {size, x.rank()}, filler, DType::I64);
  }
  // Zeros, and the elements for which there is no room, all write to one spare place at the end.
  const Value is_set = cast(flatten(x), DType::Bool);
  const Value places = where(is_set, minimum(cumsum(cast(is_set, DType::I64), 0) - 1, size), size);
  const Value written =
      scatter_elements(full(b, {size + 1}, -1, DType::I64), places, iota(b, x.numel()), 0);
  const Value positions = unsqueeze(narrow(written, 0, 0, size), {1});
  Values coordinates(static_cast<size_t>(x.rank()), positions);
  for (int64_t axis = x.rank() - 1; axis > 0; --axis) {
    const Dim length = max(x.dim(axis), 1);
    coordinates[axis - 1] = coordinates[axis] / length;
    coordinates[axis] = coordinates[axis] - coordinates[axis - 1] * length;
  }
  return where(less(positions, 0), filler, concat(coordinates, 1));
}

Arg lower_one_hot(const Call& c) {
  const Value x = c.self();
  Builder& b = c.builder();
  Dim classes = c["num_classes"].dim();
  if (classes == -1) classes = b.as_dim(reduce_max(flatten(x), {0}) + 1, {1, Interval::kMax});
  return cast(equal(unsqueeze(cast(x, DType::I64), {x.rank()}), iota(b, classes)), DType::I64);
}

// 0, 1, ..., each as often as `repeats` says.
Value repeated_positions(const Call& c, Value repeats) {
  Builder& b = c.builder();
  const Dim count = repeats.dim(0);
  if (count == 0) return iota(b, 0);
  repeats = cast(repeats, DType::I64);
  const Dim total = c.has("output_size") ? c["output_size"].dim()
                                         : b.as_dim(reduce_sum(repeats, {0}), {0, Interval::kMax});
  // Counting the starts of the runs that are not empty tells which of them an element is in.
  // The empty ones all write to one spare element at the end.
  const Value used = greater(repeats, 0);
  const Value starts = where(used, cumsum(repeats, 0, true), total);
  const Value marks =
      scatter_elements(full(b, {total + 1}, 0, DType::I64), starts, cast(used, DType::I64), 0);
  const Value run = narrow(cumsum(marks, 0), 0, 0, total) - 1;
  const Value slots = where(used, cumsum(cast(used, DType::I64), 0, true), count);
  const Value owners =
      scatter_elements(full(b, {count + 1}, 0, DType::I64), slots, iota(b, count), 0);
  return gather(owners, run, 0);
}

Value repeat_evenly(Value x, int64_t axis, const Dim& repeats) {
  Dims spread = x.shape();
  spread.insert(spread.begin() + axis + 1, repeats);
  Dims merged = x.shape();
  merged[axis] = merged[axis] * repeats;
  return reshape(expand(unsqueeze(x, {axis + 1}), spread), merged);
}

Arg lower_repeat_interleave(const Call& c) {
  const Arg& repeats = c["repeats"];
  if (!c.has("self")) {
    return cast(repeated_positions(c, at_least_vector(repeats.tensor())), repeats.tensor().dtype());
  }
  const Value x = c.has("dim") ? at_least_vector(c.self()) : flatten(c.self());
  const int64_t axis = c.has("dim") ? c.axis("dim", x) : 0;
  if (!repeats.is_tensor()) return repeat_evenly(x, axis, repeats.dim());
  const Value counts = at_least_vector(repeats.tensor());
  if (counts.numel() == 1)
    return repeat_evenly(x, axis, c.builder().as_dim(counts, {0, Interval::kMax}));
  return gather(x, repeated_positions(c, expand(counts, {x.dim(axis)})), axis);
}

}  // namespace

void add_gathering_rules(LoweringRules& rules) {
  rules.add("gather", lower_gather);
  rules.add("index_select", lower_index_select);
  rules.add("take", [](const Call& c) { return take(c.self(), c.tensor("index")); });
  rules.add("take_along_dim", lower_take_along_dim);
  rules.add("masked_select", lower_masked_select);
  rules.add({"nonzero", "argwhere"}, [](const Call& c) { return nonzero(c.self()); });
  rules.add({"nonzero_numpy", "where."},
            [](const Call& c) { return Arg(nonzero_coordinates(c.at(0).tensor())); });
  rules.add("nonzero_static", lower_nonzero_static);
  rules.add("one_hot", lower_one_hot);
  rules.add("repeat_interleave", lower_repeat_interleave);
}

}  // namespace opcast
