// The same op, in a form that an older opset or a narrower target can say.
#include <algorithm>

#include "legalise/ranges.h"
#include "legalise/rewrites.h"

namespace opcast {
namespace {

Values softmax_on_last_axis(const Rejected& at) {
  const Value x = at.input(0);
  const int64_t axis = wrap_axis(at.attributes().int_or("axis", -1), x.rank());
  if (at.cause != Cause::Form || axis >= x.rank() - 1) return {};
  return {swap_axes(unary(at.node.op, swap_axes(x, axis, -1), {{"axis", x.rank() - 1}}), axis, -1)};
}

Values part_of_shape(const Rejected& at) {
  if (at.attributes().empty()) return {};
  const int64_t rank = at.input(0).rank();
  const auto bound = [&](const char* name, int64_t otherwise) {
    const int64_t axis = at.attributes().int_or(name, otherwise);
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  return {gather(emit(Op::Shape, {at.input(0)}),
                 at.b.ints(axis_range(bound("start", 0), bound("end", rank))), 0)};
}

Value reshaped(Value x, const Dims& asked, const Dims& shape) {
  return emit(Op::Reshape, {x, x.builder().sizes(asked)}, {}, {x.dtype(), shape});
}

// Without `allowzero`, one size that may be 0 can be left for the runtime to work out. With
// several, the tensor is padded so that none is, and cut down afterwards.
Values reshape_without_zeros(const Rejected& at) {
  if (at.cause != Cause::Form || at.attributes().int_or("allowzero", 0) == 0) return {};
  const Value x = at.input(0);
  const Dims& shape = at.type().shape;
  Dims asked = shape;
  if (std::count_if(shape.begin(), shape.end(), may_be_zero) == 1) {
    *std::find_if(asked.begin(), asked.end(), may_be_zero) = -1;
    return {reshaped(x, asked, shape)};
  }
  for (Dim& size : asked) size = may_be_zero(size) ? max(size, 1) : size;
  const Value filler = full(at.b, {product(asked) - x.numel()}, 0, x.dtype());
  Value result = reshaped(concat({reshaped(x, {-1}, {x.numel()}), filler}, 0), asked, asked);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (may_be_zero(shape[axis]))
      result = narrow(result, static_cast<int64_t>(axis), 0, shape[axis]);
  }
  return {result};
}

Values by_reshape(const Rejected& at) {
  if (at.cause == Cause::Empty) return {};
  return {
      emit(Op::Reshape, {at.input(0), at.b.sizes(at.type().shape)}, {{"allowzero", 1}}, at.type())};
}

// For a target that wants a constant shape: -1 stands for the one size that is not.
Values reshape_by_constant(const Rejected& at) {
  if (at.cause != Cause::Form || at.input(1).constant() != nullptr) return {};
  const Value x = at.input(0);
  Dims asked = at.type().shape;
  int unknown = 0;
  for (size_t axis = 0; axis < asked.size(); ++axis) {
    if (asked[axis] == Dim(0)) return {};
    if (asked[axis].is_static()) continue;
    const bool is_copied = axis < x.shape().size() && x.shape()[axis] == asked[axis];
    asked[axis] = is_copied ? 0 : -1;
    unknown += is_copied ? 0 : 1;
  }
  return unknown <= 1 ? Values{reshaped(x, asked, at.type().shape)} : Values();
}

// The shape of a 0-d tensor is an empty operand, which some targets reject.
Values reshape_by_squeeze(const Rejected& at) {
  const Value x = at.input(0);
  if (at.cause != Cause::Form || !at.type().shape.empty()) return {};
  if (x.rank() == 0 || x.numel() != 1) return {};
  return {squeeze(x, axis_range(0, x.rank()))};
}

}  // namespace

void add_respelling_rewrites(LegalRewrites& rewrites) {
  rewrites.add({Op::Softmax, Op::LogSoftmax}, Tier::Respell, softmax_on_last_axis);
  rewrites.add(Op::Shape, Tier::Respell, part_of_shape);
  rewrites.add(Op::Reshape, Tier::Respell, reshape_without_zeros);
  rewrites.add(Op::Reshape, Tier::Decompose, reshape_by_constant);
  rewrites.add(Op::Reshape, Tier::Decompose, reshape_by_squeeze);
  rewrites.add({Op::Squeeze, Op::Unsqueeze, Op::Flatten}, Tier::Decompose, by_reshape);
}

}  // namespace opcast
