// Reductions, running totals and sorting.
#include <algorithm>

#include "formulas/numerics.h"
#include "frontends/onnx/call.h"

namespace opcast::onnx {
namespace {

// What a reduction does besides combining the elements, as the plain reduction between two steps.
struct Steps {
  Op core;
  Value (*before)(Value) = [](Value x) { return x; };
  Value (*after)(Value) = [](Value x) { return x; };
};

Steps steps_of(const Call& c) {
  const std::string& op = c.node.op_type;
  const auto root = [](Value x) { return cast(sqrt(widened(x)), x.dtype()); };
  const auto logarithm = [](Value x) { return cast(log(widened(x)), x.dtype()); };
  if (op == "ReduceL1") return {.core = Op::ReduceSum, .before = abs};
  if (op == "ReduceL2") return {.core = Op::ReduceSum, .before = square, .after = root};
  if (op == "ReduceSumSquare") return {.core = Op::ReduceSum, .before = square};
  if (op == "ReduceLogSum") return {.core = Op::ReduceSum, .after = logarithm};
  return {c.op()};
}

// Each axis is reduced or not, as an If decides.
Value reduced_at_run_time(Op op, Value x, Value axes, bool keeps_axes) {
  const Value chosen =
      placed_on_axes(x.builder().ints(Ints(x.rank(), 0)), axes, full_like(axes, 1));
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    x = if_else(
            cast(select(chosen, 0, axis), DType::Bool),
            [&] { return Values{reduce(op, x, {axis}, true)}; }, [&] { return Values{x}; })
            .front();
  }
  return keeps_axes ? x : without_axes(x, axes);
}

Values reduced(const Call& c) {
  const Value x = c[0];
  const Value axes = c.list(1, "axes");
  const bool keeps_axes = c.flag("keepdims", true);
  const Steps steps = steps_of(c);
  std::optional<Ints> fixed = axes ? constant_axes(axes, x.rank()) : Ints();
  if (!fixed) {
    require(steps.core != Op::ReduceMean || is_float(x.dtype()), "its axes must be constant");
    return {steps.after(reduced_at_run_time(steps.core, steps.before(x), axes, keeps_axes))};
  }
  if (fixed->empty() && !c.flag("noop_with_empty_axes")) fixed = axis_range(0, x.rank());
  std::ranges::sort(*fixed);
  fixed->erase(std::unique(fixed->begin(), fixed->end()), fixed->end());
  if (!fixed->empty() && c.node.op_type != "ReduceLogSum")
    return {reduce(c.op(), x, *fixed, keeps_axes)};
  return {steps.after(reduce(steps.core, steps.before(x), *fixed, keeps_axes))};
}

Values extreme_position(const Call& c) {
  Attributes attributes = c.attributes;
  attributes.set("axis", c.axis(0, c[0].rank()));
  if (!c.flag("select_last_index")) attributes.erase("select_last_index");
  return {unary(c.op(), c[0], attributes)};
}

Values running_sum(const Call& c) {
  if (c[1].constant() == nullptr) return as_written(c);
  return {along_axis(c[1], c[0].rank(), [&](int64_t axis) {
    return cumsum(c[0], axis, c.flag("exclusive"), c.flag("reverse"));
  })};
}

// `x`, moved along `axis` by `distance`, with `neutral` coming in.
Value delayed(Value x, int64_t axis, const Dim& distance, double neutral) {
  Dims gap = x.shape();
  gap[axis] = distance;
  return narrow(concat({full(x.builder(), gap, neutral, x.dtype()), x}, axis), axis, 0,
                x.dim(axis));
}

// A prefix scan in log2(n) steps.
Value running(Value x, int64_t axis, double neutral, Value (*combine)(Value, Value)) {
  Builder& b = x.builder();
  const Dim length = x.dim(axis);
  if (length.is_static()) {
    for (int64_t distance = 1; distance < length.value(); distance *= 2) {
      x = combine(x, delayed(x, axis, distance, neutral));
    }
    return x;
  }
  const auto step = [&](Value, const Values& carried) {
    const Dim distance = b.as_dim(carried[1] + 0, {1, Interval::kMax});
    const Value next = carried[1] * 2;
    return LoopStep{{combine(carried[0], delayed(carried[0], axis, distance, neutral)), next},
                    {},
                    less(next, length)};
  };
  return loop(b, {}, less(b.integer(1), length), {x, b.integer(1)}, step).front();
}

Values running_product(const Call& c) {
  return {along_axis(c[1], c[0].rank(), [&](int64_t axis) {
    const Ints flipped = c.flag("reverse") ? Ints{axis} : Ints();
    Value x = flip(c[0], flipped);
    if (c.flag("exclusive")) x = delayed(x, axis, 1, 1);
    return flip(running(x, axis, 1, [](Value a, Value b) { return a * b; }), flipped);
  })};
}

Values running_log_sum(const Call& c) {
  const Value sums = running(widened(c[0]), c.axis(0, c[0].rank()), -kInfinity, log_add_exp);
  return {cast(sums, c[0].dtype())};
}

Values largest(const Call& c) {
  Attributes attributes = {{"axis", c.axis(-1, c[0].rank())}};
  if (!c.flag("largest", true)) attributes.set("largest", 0);
  return emit_sized(Op::TopK, {c[0], c.list(1, "k")}, attributes);
}

}  // namespace

void add_reductions_rules(Rules& rules) {
  rules.add(
      "ReduceSum ReduceMean ReduceProd ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceLogSum "
      "ReduceLogSumExp ReduceSumSquare",
      reduced);
  rules.add("ArgMax ArgMin", extreme_position);
  rules.add("CumSum", running_sum);
  rules.add("CumProd", running_product);
  rules.add("LogCumSumExp", running_log_sum);
  rules.add("TopK", largest);
  rules.add("NonZero Unique Compress TfIdfVectorizer", as_written);
}

}  // namespace opcast::onnx
