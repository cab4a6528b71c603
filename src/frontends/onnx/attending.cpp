#include "frontends/onnx/attending.h"

#include "formulas/numerics.h"
#include "legalise/rewrites.h"

namespace opcast::onnx {
namespace {

Value as_addend(Value mask, DType dtype) {
  if (mask.dtype() != DType::Bool) return cast(mask, dtype);
  return where(mask, 0, mask.builder().scalar(-kInfinity, dtype));
}

}  // namespace

Value heads_apart(Value x, const Dim& heads) {
  if (x.rank() == 4) return x;
  require(x.rank() == 3 && known_lt(0, heads),
          "it needs four axes, or three and the number of heads");
  return swap_axes(reshape(x, {x.dim(0), x.dim(1), heads, floor_div(x.dim(2), heads)}), 1, 2);
}

Value heads_together(Value x) {
  return reshape(swap_axes(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

Value repeated_heads(Value x, const Dim& heads, int64_t axis) {
  if (x.dim(axis) == heads) return x;
  Dims shape = x.shape();
  shape[axis] = heads;
  Dims copies(x.rank() - axis, 1);
  copies.front() = floor_div(heads, x.dim(axis));
  return reshape(expand(unsqueeze(x, {axis + 1}), copies), shape);
}

Value written_at(Value cache, Value positions, Value update, int64_t axis) {
  Ints others = axis_range(1, update.rank());
  std::erase(others, axis);
  return scatter_elements(cache, expand(unsqueeze(positions, others), update.shape()), update,
                          axis);
}

void Attending::add_mask(Value more) {
  if (!more) return;
  require(more.rank() <= 4, "a mask has more than four axes");
  if (more.dtype() != DType::Bool) more = cast(more, query.dtype());
  if (!mask) {
    mask = more;
  } else if (mask.dtype() == DType::Bool && more.dtype() == DType::Bool) {
    mask = logical_and(mask, more);
  } else {
    mask = as_addend(mask, query.dtype()) + as_addend(more, query.dtype());
  }
}

void Attending::add_window(Value offset, int64_t left, int64_t right) {
  if (left < 0 && right == 0 && offset.rank() == 0 && constant_number(offset) == 0) {
    is_causal = true;
    return;
  }
  Builder& b = query.builder();
  const Value places = iota_along(b, query.dim(2), 0, 2) + offset;
  const Value keys = iota(b, key.dim(2));
  if (left >= 0) add_mask(greater_equal(keys, places - left));
  if (right >= 0) add_mask(less_equal(keys, places + right));
}

Value Attending::result() const {
  if (cap != 0) return stages().back();
  Attributes attributes;
  if (scale) attributes.set("scale", *scale);
  if (is_causal) attributes.set("is_causal", 1);
  Value whole;
  if (mask) {
    // The file's own node was trusted with its masked rows, but kernels want the last two axes.
    whole = expand(mask, {query.dim(2), key.dim(2)});
    attributes.set(kGuarded, 1);
  }
  return emit(Op::Attention, {query, key, cast(value, query.dtype()), whole}, attributes);
}

Values Attending::stages() const {
  const Value wide = widened(query);
  const DType dtype = wide.dtype();
  const auto for_each_head = [&](Value x) { return repeated_heads(cast(x, dtype), query.dim(1)); };
  const Value scaled = scale ? wide * *scale : wide / sqrt(size_like(wide, query.dim(3)));
  const Value scores = matmul(scaled, swap_axes(for_each_head(key), 2, 3));
  const Value capped = cap != 0 ? unary(Op::Tanh, scores / cap) * cap : scores;
  Attending all = *this;
  if (is_causal) {
    Builder& b = query.builder();
    all.add_mask(less_equal(iota(b, key.dim(2)), iota_along(b, query.dim(2), 0, 2)));
  }
  const Value addend = all.mask ? as_addend(all.mask, dtype) : Value();
  const Value masked = addend ? capped + addend : capped;
  Value weights = unary(Op::Softmax, masked, {{"axis", 3}});
  if (mask && mask.rank() > 0)
    weights = where(reduce_any(greater(addend, -kInfinity), {-1}, true), weights, 0);
  Values results = {scores, capped, masked, weights, matmul(weights, for_each_head(value))};
  for (Value& stage : results) stage = cast(stage, query.dtype());
  return results;
}

}  // namespace opcast::onnx
