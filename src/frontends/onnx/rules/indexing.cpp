// Gathers, scatters and the losses that pick by label.
#include "formulas/numerics.h"
#include "frontends/onnx/attending.h"
#include "frontends/onnx/call.h"

namespace opcast::onnx {
namespace {

// A mean counts the element that was there, and rounds integers down.
Value scattered(const Call& c,
                const std::function<Value(Value, Value, const std::string&)>& scatter) {
  const std::string reduction = c.attributes.string_or("reduction", "none");
  if (reduction != "mean") {
    require(reduction == "none" || reduction == "add" || reduction == "mul" || reduction == "max" ||
                reduction == "min",
            "its reduction is unknown");
    return scatter(c[0], c[2], reduction);
  }
  const DType wide = is_float(c[0].dtype()) ? compute_type(c[0].dtype()) : DType::I64;
  const Value data = cast(c[0], wide);
  const Value updates = cast(c[2], wide);
  const Value sums = scatter(data, updates, "add");
  const Value counts = scatter(full_like(data, 1), full_like(updates, 1), "add");
  return cast(is_float(wide) ? sums / counts : floor_divide(sums, counts), c[0].dtype());
}

Values scattered_elements(const Call& c) {
  require(c[1].rank() == c[0].rank() && c[2].rank() == c[0].rank(), "the ranks differ");
  return {scattered(c, [&](Value data, Value updates, const std::string& reduction) {
    return scatter_elements(data, c[1], updates, c.axis(0, data.rank()), reduction);
  })};
}

Values scattered_blocks(const Call& c) {
  const int64_t depth = c[1].dim(-1).value();
  require(depth <= c[0].rank() && c[2].rank() == c[1].rank() - 1 + c[0].rank() - depth,
          "the updates do not fit the indices");
  return {scattered(c, [&](Value data, Value updates, const std::string& reduction) {
    return scatter_nd(data, cast(c[1], DType::I64), updates, reduction);
  })};
}

Values gathered_blocks(const Call& c) {
  const int64_t batch_axes = c.attributes.int_or("batch_dims", 0);
  require(batch_axes >= 0 && batch_axes < c[1].rank(), "it has too many batch axes");
  return {emit(Op::GatherND, {c[0], cast(c[1], DType::I64)},
               batch_axes == 0 ? Attributes() : c.attributes)};
}

Values cache_update(const Call& c) {
  const int64_t axis = c.axis(-2, c[0].rank());
  require(axis > 0 && c[1].rank() == c[0].rank(), "the update does not fit the cache");
  const Value starts = c[2] ? c[2] : full(c.b, {c[0].dim(0)}, 0, DType::I64);
  Value positions = unsqueeze(starts, {1}) + iota(c.b, c[1].dim(axis));
  if (c.attributes.string_or("mode", "linear") == "circular")
    positions = remainder(positions, c[0].dim(axis));
  return {written_at(c[0], positions, c[1], axis)};
}

// Before opset 11, a negative index matches no class.
Values one_hot(const Call& c) {
  constexpr int kNegativeOpset = 11;
  require(c[2].shape() == Dims{2}, "it needs an off value and an on value");
  const Value depth = reshape(cast(c[1], DType::I64), {1});
  Value indices = cast(c[0], DType::I64);
  if (c.opset < kNegativeOpset) indices = where(less(indices, 0), as_scalar(depth), indices);
  return emit_sized(Op::OneHot, {indices, depth, c[2]}, {{"axis", c.axis(-1, c[0].rank() + 1)}});
}

Value picked_loss(const Call& c, Value log_probabilities) {
  const DType dtype = log_probabilities.dtype();
  Value labels = cast(c[1], DType::I64);
  Value counts;
  if (const Attribute* ignored = c.attributes.find("ignore_index")) {
    counts = not_equal(labels, ignored->as_int());
    labels = labels * cast(counts, DType::I64);
  }
  Value losses = -squeeze(gather_elements(log_probabilities, unsqueeze(labels, {1}), 1), {1});
  Value weights = c[2] ? gather(c[2], labels, 0) : full(c.b, labels.shape(), 1, dtype);
  if (c[2]) losses = losses * weights;
  if (counts) {
    losses = where(counts, losses, 0);
    weights = where(counts, weights, 0);
  }
  const std::string reduction = c.attributes.string_or("reduction", "mean");
  if (reduction == "none") return losses;
  const Ints all = axis_range(0, losses.rank());
  return reduction == "sum" ? reduce_sum(losses, all)
                            : reduce_sum(losses, all) / reduce_sum(weights, all);
}

Values cross_entropy(const Call& c) {
  require(c[0].rank() >= 2, "the scores need an axis for the classes");
  const Value log_probabilities = unary(Op::LogSoftmax, c[0], {{"axis", 1}});
  return {picked_loss(c, log_probabilities), log_probabilities};
}

}  // namespace

void add_indexing_rules(Rules& rules) {
  rules.add("Gather GatherElements", [](const Call& c) {
    return Values{emit(c.op(), c.inputs, {{"axis", c.axis(0, c[0].rank())}})};
  });
  rules.add("GatherND com.microsoft::GatherND", gathered_blocks);
  rules.add("Scatter ScatterElements", scattered_elements);
  rules.add("ScatterND", scattered_blocks);
  rules.add("TensorScatter", cache_update);
  rules.add("OneHot", one_hot);
  rules.add("NegativeLogLikelihoodLoss",
            [](const Call& c) { return Values{picked_loss(c, c[0])}; });
  rules.add("SoftmaxCrossEntropyLoss", cross_entropy);
}

}  // namespace opcast::onnx
