// Elementwise ops, reductions, indexing and new tensors. ops_layout.cpp has those that move data.
#include "builder/ops.h"

#include <algorithm>

#include "support/error.h"

namespace opcast {
namespace {

Value either_tensor(const Operand& a, const Operand& b) {
  return a.value() ? a.value() : b.value();
}

Attributes with_reduction(Attributes attributes, const std::string& reduction) {
  if (reduction != "none") attributes.set("reduction", reduction);
  return attributes;
}

}  // namespace

Value Operand::like(Value peer) const { return value_ ? value_ : as(peer.builder(), peer.dtype()); }

Value Operand::as(Builder& b, DType dtype) const {
  if (value_) return cast(value_, dtype);
  if (is_float_) return b.scalar(number_, dtype);
  return dim_.is_static() ? b.integer(dim_.value(), dtype) : cast(b.size(dim_), dtype);
}

Value emit(Op op, Values inputs, Attributes attributes) {
  Builder& b = inputs.at(0).builder();
  return b.emit(op, std::move(inputs), std::move(attributes));
}

Value emit(Op op, Values inputs, Attributes attributes, Type type) {
  Builder& b = inputs.at(0).builder();
  return b.emit_typed(op, std::move(inputs), std::move(attributes), {std::move(type)}).front();
}

Value unary(Op op, Value x, Attributes attributes) { return emit(op, {x}, std::move(attributes)); }

Value binary(Op op, const Operand& a, const Operand& b, Attributes attributes) {
  const Value peer = either_tensor(a, b);
  return emit(op, {a.like(peer), b.like(peer)}, std::move(attributes));
}

int64_t wrap_axis(int64_t axis, int64_t rank) {
  const int64_t count = std::max<int64_t>(rank, 1);
  if (axis < -count || axis >= count)
    decline(cat("a tensor of rank ", rank, " has no axis ", axis));
  return axis < 0 ? axis + count : axis;
}

Ints axis_range(int64_t first, int64_t end) {
  Ints axes;
  for (int64_t axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

Dims broadcast_shapes(const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Dim& left = a[a.size() - back];
    const Dim& right = b[b.size() - back];
    Dim& size = result[result.size() - back];
    if (left == right || right == 1) {
      size = left;
    } else if (left == 1) {
      size = right;
    } else if (left.is_static() && right.is_static()) {
      decline(cat("the shapes ", a, " and ", b, " do not broadcast"));
    } else {
      size = broadcast(left, right);
    }
  }
  return result;
}

std::optional<double> constant_number(Value x) {
  const Tensor* tensor = x.constant();
  if (!tensor || tensor->numel() != 1 || tensor->dtype() > DType::F8E5M2) return std::nullopt;
  return tensor->floats().front();
}

Value operator+(Value a, const Operand& b) { return binary(Op::Add, a, b); }
Value operator-(Value a, const Operand& b) { return binary(Op::Sub, a, b); }
Value operator*(Value a, const Operand& b) { return binary(Op::Mul, a, b); }
Value operator/(Value a, const Operand& b) { return binary(Op::Div, a, b); }
Value operator+(double a, Value b) { return binary(Op::Add, b, a); }
Value operator-(double a, Value b) { return binary(Op::Sub, a, b); }
Value operator*(double a, Value b) { return binary(Op::Mul, b, a); }
Value operator/(double a, Value b) { return binary(Op::Div, a, b); }
Value operator-(Value x) { return unary(Op::Neg, x); }

Value cast(Value x, DType dtype) {
  return x.dtype() == dtype ? x : unary(Op::Cast, x, {{"to", dtype}});
}
Value abs(Value x) { return unary(Op::Abs, x); }
Value sqrt(Value x) { return unary(Op::Sqrt, x); }
Value exp(Value x) { return unary(Op::Exp, x); }
Value log(Value x) { return unary(Op::Log, x); }
Value floor(Value x) { return unary(Op::Floor, x); }

Value is_nan(Value x) {
  if (is_integer_or_bool(x.dtype())) return full(x.builder(), x.shape(), 0, DType::Bool);
  return unary(Op::IsNaN, x);
}

Value pow(const Operand& base, const Operand& exponent) { return binary(Op::Pow, base, exponent); }
Value minimum(const Operand& a, const Operand& b) { return binary(Op::Min, a, b); }
Value maximum(const Operand& a, const Operand& b) { return binary(Op::Max, a, b); }

Value clamp(Value x, const Operand& low, const Operand& high) {
  const Value lowest = low.like(x);
  const Value highest = high.like(x);
  // Clip takes only scalars, and runtimes disagree on crossed or NaN bounds.
  const std::optional<double> from = constant_number(lowest);
  const std::optional<double> to = constant_number(highest);
  if (from && to && *from <= *to && lowest.rank() == 0 && highest.rank() == 0) {
    return emit(Op::Clip, {x, lowest, highest});
  }
  return minimum(maximum(x, lowest), highest);
}

Value floor_divide(const Operand& a, const Operand& b) { return binary(Op::FloorDiv, a, b); }
Value remainder(const Operand& a, const Operand& b) { return binary(Op::Mod, a, b); }
Value equal(const Operand& a, const Operand& b) { return binary(Op::Equal, a, b); }
Value not_equal(const Operand& a, const Operand& b) { return logical_not(equal(a, b)); }
Value less(const Operand& a, const Operand& b) { return binary(Op::Less, a, b); }
Value less_equal(const Operand& a, const Operand& b) { return binary(Op::LessOrEqual, a, b); }
Value greater(const Operand& a, const Operand& b) { return binary(Op::Greater, a, b); }
Value greater_equal(const Operand& a, const Operand& b) { return binary(Op::GreaterOrEqual, a, b); }
Value logical_not(Value x) { return unary(Op::Not, x); }
Value logical_and(Value a, Value b) { return binary(Op::And, a, b); }
Value logical_or(Value a, Value b) { return binary(Op::Or, a, b); }

Value where(Value condition, const Operand& yes, const Operand& no) {
  const Value peer = either_tensor(yes, no);
  return emit(Op::Where, {condition, yes.like(peer), no.like(peer)});
}

Value reduce(Op op, Value x, const Ints& axes, bool keep_dims) {
  Ints sorted;
  for (const int64_t axis : axes) sorted.push_back(wrap_axis(axis, x.rank()));
  if (sorted.empty()) return x;
  // The one element of a 0-d tensor is reduced too: a norm of it is not the element itself.
  if (x.rank() == 0) return reduce(op, unsqueeze(x, {0}), sorted, false);
  std::ranges::sort(sorted);
  return emit(op, {x, x.builder().ints(sorted)}, {{"keepdims", keep_dims}});
}

Value reduce_sum(Value x, const Ints& axes, bool keep_dims) {
  return reduce(Op::ReduceSum, x, axes, keep_dims);
}

Value reduce_mean(Value x, const Ints& axes, bool keep_dims) {
  return reduce(Op::ReduceMean, x, axes, keep_dims);
}

Value reduce_max(Value x, const Ints& axes, bool keep_dims) {
  return reduce(Op::ReduceMax, x, axes, keep_dims);
}

Value reduce_min(Value x, const Ints& axes, bool keep_dims) {
  return reduce(Op::ReduceMin, x, axes, keep_dims);
}

// Counts in float32. Every opset and runtime sums that type, the sum of nothing is 0 in all of
// them, and rounding never takes a positive count to 0.
Value reduce_any(Value x, const Ints& axes, bool keep_dims) {
  if (axes.empty()) return x;
  return greater(reduce_sum(cast(x, DType::F32), axes, keep_dims), 0);
}

Value reduce_all(Value x, const Ints& axes, bool keep_dims) {
  return logical_not(reduce_any(logical_not(x), axes, keep_dims));
}

Value cumsum(Value x, int64_t axis, bool exclusive, bool reverse) {
  axis = wrap_axis(axis, x.rank());
  if (x.rank() == 0) return exclusive ? full_like(x, 0) : x;
  Attributes attributes;
  if (exclusive) attributes.set("exclusive", 1);
  if (reverse) attributes.set("reverse", 1);
  return emit(Op::CumSum, {x, x.builder().integer(axis)}, std::move(attributes));
}

std::pair<Value, Value> top_k(Value x, const Dim& k, int64_t axis, bool largest) {
  Builder& b = x.builder();
  Attributes attributes = {{"axis", wrap_axis(axis, x.rank())}};
  if (!largest) attributes.set("largest", 0);
  const Values results = b.emit_all(Op::TopK, {x, b.sizes({k})}, std::move(attributes));
  return {results[0], results[1]};
}

Value matmul(Value a, Value b) { return emit(Op::MatMul, {a, b}); }

Value gather(Value x, Value indices, int64_t axis) {
  return emit(Op::Gather, {x, indices}, {{"axis", wrap_axis(axis, x.rank())}});
}

Value gather_elements(Value x, Value indices, int64_t axis) {
  return emit(Op::GatherElements, {x, indices}, {{"axis", wrap_axis(axis, x.rank())}});
}

Value scatter_elements(Value x, Value indices, Value updates, int64_t axis,
                       const std::string& reduction) {
  require(x.dtype() == updates.dtype(), "a scatter's updates differ in dtype from its target");
  return emit(Op::ScatterElements, {x, indices, updates},
              with_reduction({{"axis", wrap_axis(axis, x.rank())}}, reduction));
}

Value scatter_nd(Value x, Value indices, Value updates, const std::string& reduction) {
  require(x.dtype() == updates.dtype(), "a scatter's updates differ in dtype from its target");
  return emit(Op::ScatterND, {x, indices, updates}, with_reduction({}, reduction));
}

Value full(Builder& b, const Dims& shape, const Operand& fill, DType dtype) {
  const Value element = fill.as(b, dtype);
  const Tensor* tensor = element.constant();
  if (shape.empty() || !tensor || element.rank() != 0) return expand(element, shape);
  return b.emit(Op::ConstantOfShape, {b.sizes(shape)}, {{"value", tensor->reshaped({1})}});
}

Value full_like(Value x, const Operand& fill) {
  return full(x.builder(), x.shape(), fill, x.dtype());
}

Value iota(Builder& b, const Dim& count) {
  require(!known_lt(count, 0), "a range has a negative length");
  return emit(Op::Range, {b.integer(0), b.size(count), b.integer(1)}, {}, {DType::I64, {count}});
}

Value iota_along(Builder& b, const Dim& count, int64_t axis, int64_t rank) {
  Ints others = axis_range(0, rank);
  std::erase(others, wrap_axis(axis, rank));
  return unsqueeze(iota(b, count), others);
}

}  // namespace opcast
