// The norms.
#include "formulas/numerics.h"
#include "frontends/onnx/call.h"

namespace opcast::onnx {
namespace {

double epsilon_of(const Call& c) { return c.attributes.float_or("epsilon", 1e-5); }

struct Moments {
  Moments(Value x, const Ints& axes)
      : mean(reduce_mean(x, axes, true)), variance(reduce_mean(square(x - mean), axes, true)) {}
  Value mean, variance;
};

void check_per_channel(const Call& c) {
  for (size_t i = 1; i < c.inputs.size(); ++i) {
    require(c[i].rank() == 1 && !known_different(c[i].dim(0), c[0].dim(1)),
            "its weights need one element for each channel");
  }
}

Values batch_norm_in_training(const Call& c) {
  const Value x = widened(c[0]);
  Ints axes = axis_range(0, x.rank());
  std::erase(axes, 1);
  const Moments moments(x, axes);
  const auto per_channel = [&](size_t index) {
    return lined_up(cast(c[index], x.dtype()), 1, x.rank());
  };
  const Value y =
      (x - moments.mean) / sqrt(moments.variance + epsilon_of(c)) * per_channel(1) + per_channel(2);
  const double momentum = c.attributes.float_or("momentum", 0.9);
  const auto running = [&](size_t index, Value now) {
    const Value next = cast(c[index], x.dtype()) * momentum + flatten(now) * (1 - momentum);
    return cast(next, c[index].dtype());
  };
  return {cast(y, c[0].dtype()), running(3, moments.mean), running(4, moments.variance)};
}

Values batch_norm(const Call& c) {
  const Value x = c[0];
  // In opsets 7 and 8, the statistics may be for each element. A vector has one channel.
  if (!c.flag("spatial", true) || x.rank() == 1) {
    const auto given = [&](size_t index) {
      return lined_up(cast(c[index], x.dtype()), 1, x.rank());
    };
    return {(x - given(3)) / sqrt(given(4) + epsilon_of(c)) * given(1) + given(2)};
  }
  check_per_channel(c);
  if (c.flag("training_mode") || c.wants(1)) return batch_norm_in_training(c);
  DType dtype = x.dtype();
  for (const Value input : c.inputs)
    dtype = holds_exactly(dtype, input.dtype()) ? dtype : compute_type(input.dtype());
  Values operands;
  for (const Value input : c.inputs) operands.push_back(cast(input, dtype));
  return {cast(emit(Op::BatchNormalization, operands, c.only({"epsilon"})), x.dtype())};
}

Values layer_norm(const Call& c) {
  const int64_t axis = c.axis(-1, c[0].rank());
  const Value y = emit(Op::LayerNormalization, c.inputs, c.only({"axis", "epsilon"}));
  if (!c.wants(1) && !c.wants(2)) return {y};
  const Moments moments(widened(c[0]), axis_range(axis, c[0].rank()));
  const DType stored = c.dtype("stash_type").value_or(DType::F32);
  return {y, cast(moments.mean, stored),
          cast(1.0 / sqrt(moments.variance + epsilon_of(c)), stored)};
}

// The result has the dtype of the scale.
Values root_mean_square_norm(const Call& c) {
  c.axis(-1, c[0].rank());
  const DType dtype = c[0].dtype() == c[1].dtype() ? c[0].dtype() : compute_type(c[0].dtype());
  const Value y = emit(Op::RMSNormalization, {cast(c[0], dtype), cast(c[1], dtype)},
                       c.only({"axis", "epsilon"}));
  return {cast(y, c[1].dtype())};
}

// Before opset 21, the scale and the bias have an element for each group.
Values group_norm(const Call& c) {
  constexpr int kPerChannelOpset = 21;
  const int64_t groups = c.integer("num_groups");
  require(groups > 0, "it has no groups");
  Call per_channel = c;
  for (size_t i = 1; i < c.inputs.size() && c.opset < kPerChannelOpset; ++i) {
    if (c[i].dim(0) == c[0].dim(1)) continue;
    per_channel.inputs[i] = flatten(expand(unsqueeze(c[i], {1}), {floor_div(c[0].dim(1), groups)}));
  }
  check_per_channel(per_channel);
  return {emit(Op::GroupNormalization, per_channel.inputs, c.only({"epsilon", "num_groups"}))};
}

Values unit_length(const Call& c) {
  const int64_t power = c.attributes.int_or("p", 2);
  require(power == 1 || power == 2, "p must be 1 or 2");
  const Value length =
      reduce(power == 1 ? Op::ReduceL1 : Op::ReduceL2, c[0], {c.axis(-1, c[0].rank())}, true);
  return {c[0] / where(equal(length, 0), 1, length)};
}

Values standardised(const Call& c) {
  const Value x = widened(c[0]);
  const Ints axes = c.attributes.ints_or("axes", {0, 2, 3});
  const Moments moments(x, axes.empty() ? axis_range(0, x.rank()) : axes);
  const double epsilon = c.attributes.float_or("epsilon", 1e-9);
  return {cast((x - moments.mean) / (sqrt(moments.variance) + epsilon), c[0].dtype())};
}

}  // namespace

void add_normalisation_rules(Rules& rules) {
  rules.add("BatchNormalization", batch_norm);
  rules.add("InstanceNormalization", [](const Call& c) {
    check_per_channel(c);
    return as_written(c);
  });
  rules.add("LayerNormalization", layer_norm);
  // onnxruntime puts its own name for it in ONNX's domain.
  rules.add("RMSNormalization SimplifiedLayerNormalization", root_mean_square_norm);
  rules.add("GroupNormalization", group_norm);
  rules.add("LRN", as_written);
  rules.add("LpNormalization", unit_length);
  rules.add("MeanVarianceNormalization", standardised);
}

}  // namespace opcast::onnx
