// Ops that work on groups of elements: segments, combinations, chunks and prefixes.
#include <string>

#include "aten/parts/numerics.h"
#include "aten/parts/reducing.h"

namespace opcast {
namespace {

// Every segment looks at the whole axis through a mask.
Arg segment_reduce(const Call& c) {
  const Value data = widened(c.self());
  const int64_t axis = c.axis("axis", data);
  const Value given = cast(c.tensor(c.has("offsets") ? "offsets" : "lengths"), DType::I64);
  require(given.rank() == axis + 1, "the segments do not lie along their own last axis");
  const Dim count = given.dim(-1) - (c.has("offsets") ? 1 : 0);
  const Value ends = c.has("offsets") ? narrow(given, -1, 1, count) : cumsum(given, -1);
  const Value starts = c.has("offsets") ? narrow(given, -1, 0, count) : ends - given;
  const auto spread = [&](Value x) { return unsqueeze(x, axis_range(axis + 1, data.rank() + 1)); };
  const Value positions = iota_along(c.builder(), data.dim(axis), axis + 1, data.rank() + 1);
  const Value inside =
      logical_and(less_equal(spread(starts), positions), less(positions, spread(ends)));
  const auto reduced = [&](Op op, Op join, double neutral) {
    const Value masked = where(inside, unsqueeze(data, {axis}), neutral);
    const Value result = masked.numel() == 0 ? reduced_full(masked, {axis + 1}, false, neutral)
                                             : reduce(op, masked, {axis + 1});
    return c.has("initial") ? binary(join, result, c["initial"].number()) : result;
  };

  const std::string& how = c["reduce"].string();
  Value result;
  if (how == "max" || how == "amax") {
    result = reduced(Op::ReduceMax, Op::Max, -kInfinity);
  } else if (how == "min" || how == "amin") {
    result = reduced(Op::ReduceMin, Op::Min, kInfinity);
  } else if (how == "prod") {
    result = reduced(Op::ReduceProd, Op::Mul, 1);
  } else {
    require(how == "sum" || how == "mean", "the reduction is not one of PyTorch's");
    result = reduced(Op::ReduceSum, Op::Add, 0);
  }
  if (how == "mean") {
    const Value sizes = cast(squeeze(spread(ends - starts), {-1}), data.dtype());
    result = result / (c.has("initial") ? maximum(sizes, 1) : sizes);
  }
  return cast(result, c.self().dtype());
}

Arg combinations(const Call& c) {
  Builder& b = c.builder();
  const Value x = c.self();
  const int64_t size = c["r"].integer();
  constexpr int64_t kLargest = 16;
  require(size >= 0 && size <= kLargest, "a combination is too long");
  if (size == 0) return narrow(x, 0, 0, 0);
  if (x.numel() == 0) return reshape(x, {0, size});
  const Op in_order = c.flag("with_replacement") ? Op::LessOrEqual : Op::Less;
  const auto choice = [&](int64_t place) { return iota_along(b, x.dim(0), place, size); };
  if (size == 1) return unsqueeze(x, {1});
  Value valid = binary(in_order, choice(0), choice(1));
  for (int64_t place = 2; place < size; ++place) {
    valid = logical_and(valid, binary(in_order, choice(place - 1), choice(place)));
  }
  return gather(x, swap_axes(emit(Op::NonZero, {valid}), 0, 1), 0);
}

// Pads each tensor to whole chunks, and joins the i-th chunks of all into row i.
Arg chunk_and_join(const Call& c) {
  const Dim chunks = c["num_chunks"].dim();
  const Values tensors = c["tensors"].tensors();
  require(!tensors.empty(), "there are no tensors");
  const int64_t axis = c.axis("dim", tensors.front());
  Values rows;
  for (const Value x : tensors) {
    const Dim each = ceil_div(x.dim(axis), chunks);
    Dims after(x.shape().size(), Dim(0));
    after[static_cast<size_t>(axis)] = each * chunks - x.dim(axis);
    Dims shape(x.shape().begin(), x.shape().begin() + axis);
    shape.insert(shape.end(), {chunks, each * reduced_count(x, axis_range(axis + 1, x.rank()))});
    rows.push_back(reshape(pad(x, Dims(after.size(), Dim(0)), after), shape));
  }
  return concat(rows, axis + 1);
}

// The first elements, in another shape.
Value resized(Value x, const Dims& shape) {
  require(known_le(product(shape), x.numel()),
          "growing a tensor leaves its new elements uninitialised");
  return reshape(narrow(flatten(x), 0, 0, product(shape)), shape);
}

}  // namespace

void add_grouping_rules(LoweringRules& rules) {
  rules.add("segment_reduce", segment_reduce);
  rules.add("combinations", combinations);
  rules.add("_chunk_cat", chunk_and_join);
  rules.add("resize", [](const Call& c) { return resized(c.self(), c["size"].dims()); });
  rules.add("resize_as",
            [](const Call& c) { return resized(c.self(), c.tensor("the_template").shape()); });
}

}  // namespace opcast
