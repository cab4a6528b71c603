// Batch, instance, group, layer, RMS and weight normalisation.
#include "aten/parts/numerics.h"
#include "aten/parts/spatial.h"

namespace opcast {
namespace {

// Over `axes`, which are kept, and in the compute type.
struct Moments {
  Value mean, centred, variance;

  Moments(Value x, const Ints& axes) {
    x = cast(x, compute_type(x.dtype()));
    mean = reduce_mean(x, axes, true);
    centred = x - mean;
    variance = reduce_mean(centred * centred, axes, true);
  }
  Value inverse_deviation(double epsilon) const { return 1 / sqrt(variance + epsilon); }
};

// Half-precision inputs may come with float32 parameters; then that is the type to work in.
DType parameter_type(const Call& c) {
  for (const char* name : {"weight", "bias", "running_mean"}) {
    if (c.has(name)) return promote_types(c.self().dtype(), c.tensor(name).dtype());
  }
  return c.self().dtype();
}

Value parameter_or(const Call& c, const char* name, const Dims& shape, int otherwise) {
  const DType dtype = parameter_type(c);
  return c.has(name) ? cast(c.tensor(name), dtype) : full(c.builder(), shape, otherwise, dtype);
}

// Applies the per-channel weight and bias, and returns to the input's dtype.
Value scale_channels(const Call& c, Value x) {
  if (c.has("weight")) x = x * per_channel(cast(c.tensor("weight"), x.dtype()), x.rank());
  if (c.has("bias")) x = x + per_channel(cast(c.tensor("bias"), x.dtype()), x.rank());
  return cast(x, c.self().dtype());
}

// (x, weight, bias, more...) for the ops that take a weight and a bias for each channel.
Value emit_channel_norm(const Call& c, Op op, DType dtype, const Values& more = {}) {
  const Value x = c.self();
  if (x.numel() == 0) return x;
  Values operands{x, parameter_or(c, "weight", {x.dim(1)}, 1),
                  parameter_or(c, "bias", {x.dim(1)}, 0)};
  operands.insert(operands.end(), more.begin(), more.end());
  for (Value& operand : operands) operand = cast(operand, dtype);
  return cast(emit(op, operands, {{"epsilon", c["eps"].value_or(c["epsilon"]).number()}}),
              x.dtype());
}

Value with_running_statistics(const Call& c) {
  return emit_channel_norm(c, Op::BatchNormalization, parameter_type(c),
                           {c.tensor("running_mean"), c.tensor("running_var")});
}

void note_lost_update(const Call& c) {
  if (!c.has("running_mean")) return;
  c.builder().note(NoteKind::State,
                   "a norm in training mode uses the statistics of its input, and the file does "
                   "not update its running statistics; call eval() to export for inference");
}

struct BatchNorm {
  Value output;
  Value mean, inverse_deviation;  // empty vectors in inference
  Value running_mean, running_variance;
};

BatchNorm batch_norm(const Call& c, bool training) {
  const Value x = c.self();
  const DType dtype = parameter_type(c);
  BatchNorm result;
  result.running_mean = c["running_mean"].tensor();
  result.running_variance = c["running_var"].tensor();
  if (!training) {
    result.output = with_running_statistics(c);
    result.mean = result.inverse_deviation = full(c.builder(), {0}, 0, dtype);
    return result;
  }
  if (x.numel() == 0 && c.schema().results.size() == 1) return {x};
  require(x.rank() >= 2, "the input needs a batch and a channel axis");
  Ints axes = axis_range(1, x.rank());
  axes.front() = 0;
  const Moments moments(x, axes);
  const Value scale = moments.inverse_deviation(c["eps"].value_or(c["epsilon"]).number());
  // Unlike `training_mode`, statistics as operands work at every opset and on every target. They
  // stay in the compute type, since a variance can overflow float16.
  result.output = emit_channel_norm(c, Op::BatchNormalization, compute_type(dtype),
                                    {flatten(moments.mean), flatten(moments.variance)});
  result.mean = cast(flatten(moments.mean), dtype);
  result.inverse_deviation = cast(flatten(scale), dtype);
  if (result.running_mean && c.has("momentum")) {
    const double momentum = c["momentum"].number();
    const auto updated = [&](Value old, Value seen) {
      return cast(flatten(seen) * momentum + cast(old, seen.dtype()) * (1 - momentum), old.dtype());
    };
    const Dim count = x.dim(0) * product(trailing_sizes(x, x.rank() - 2));
    result.running_mean = updated(result.running_mean, moments.mean);
    result.running_variance =
        updated(c.tensor("running_var"), moments.variance * count / (count - 1));
  }
  return result;
}

// For the overloads that change the running statistics in place.
BatchNorm batch_norm_without_update(const Call& c) {
  if (c.flag("training")) note_lost_update(c);
  return batch_norm(c, c.flag("training"));
}

Value no_workspace(const Call& c) { return full(c.builder(), {0}, 0, DType::U8); }

Arg lower_instance_norm(const Call& c) {
  if (!c.flag("use_input_stats")) return with_running_statistics(c);
  note_lost_update(c);
  return emit_channel_norm(c, Op::InstanceNormalization, parameter_type(c));
}

Value in_groups(Value x, const Dim& groups) {
  require(x.rank() >= 2 && !known_le(groups, 0), "expected channels and at least one group");
  const Dim per_group = floor_div(x.dim(1), groups) * product(trailing_sizes(x, x.rank() - 2));
  return reshape(x, {x.dim(0), groups, per_group});
}

// As instance normalisation of the groups, which runtimes have a stable and fast kernel for.
Value group_norm(const Call& c, const Dim& groups) {
  const Value x = cast(c.self(), parameter_type(c));
  if (x.numel() == 0) return c.self();
  Builder& b = c.builder();
  const Value normal =
      emit(Op::InstanceNormalization,
           {in_groups(x, groups), full(b, {groups}, 1, x.dtype()), full(b, {groups}, 0, x.dtype())},
           {{"epsilon", c["eps"].number()}});
  return scale_channels(c, reshape(normal, x.shape()));
}

Arg lower_native_group_norm(const Call& c) {
  const Dim groups = c["group"].dim();
  const Moments moments(in_groups(c.self(), groups), {2});
  const auto saved = [&](Value x) { return cast(squeeze(x, {2}), parameter_type(c)); };
  return Args{group_norm(c, groups), saved(moments.mean),
              saved(moments.inverse_deviation(c["eps"].number()))};
}

Ints normalised_axes(const Call& c) {
  const int64_t rank = c.self().rank();
  const int64_t count = std::ssize(c["normalized_shape"].dims());
  require(count >= 1 && count <= rank, "normalized_shape does not fit the input");
  return axis_range(rank - count, rank);
}

Value emit_trailing_norm(const Call& c, Op op, double epsilon) {
  const Value x = c.self();
  if (x.numel() == 0) return x;
  const int64_t count = std::ssize(normalised_axes(c));
  const DType dtype = parameter_type(c);
  Values operands{cast(x, dtype), parameter_or(c, "weight", trailing_sizes(x, count), 1)};
  if (c.has("bias")) operands.push_back(cast(c.tensor("bias"), dtype));
  return cast(emit(op, operands, {{"axis", -count}, {"epsilon", epsilon}}), x.dtype());
}

Value layer_norm(const Call& c) {
  return emit_trailing_norm(c, Op::LayerNormalization, c["eps"].number());
}

Arg lower_native_layer_norm(const Call& c) {
  const Moments moments(c.self(), normalised_axes(c));
  const DType dtype = parameter_type(c);
  const Value mean = c.self().numel() == 0 ? full_like(moments.mean, 0) : moments.mean;
  return Args{layer_norm(c), cast(mean, dtype),
              cast(moments.inverse_deviation(c["eps"].number()), dtype)};
}

double rms_epsilon(const Call& c) {
  return c["eps"].value_or(float_epsilon(compute_type(c.self().dtype()))).number();
}

Value rms_norm(const Call& c) {
  return emit_trailing_norm(c, Op::RMSNormalization, rms_epsilon(c));
}

Arg lower_fused_rms_norm(const Call& c) {
  const Value x = cast(c.self(), compute_type(c.self().dtype()));
  return Args{rms_norm(c), 1 / sqrt(reduce_mean(x * x, normalised_axes(c), true) + rms_epsilon(c))};
}

// A `dim` of -1 means the norm of the whole tensor, and not the last axis.
Value norm_except(const Call& c, Value v, int64_t power) {
  const bool whole = c["dim"].integer() == -1;
  Ints axes = axis_range(0, v.rank());
  if (!whole && !axes.empty()) axes.erase(axes.begin() + c.axis("dim", v));
  if (axes.empty()) return abs(v);
  if (power == 2) return sqrt(reduce_sum(v * v, axes, !whole));
  return c.call("linalg_vector_norm", {v, power, axes, !whole});
}

Args weight_norm(const Call& c) {
  const DType dtype = c.tensor("v").dtype();
  const Value v = cast(c.tensor("v"), compute_type(dtype));
  const Value norm = norm_except(c, v, 2);
  return {cast(v * (cast(c.tensor("g"), v.dtype()) / norm), dtype), norm};
}

}  // namespace

void add_normalisation_rules(LoweringRules& rules) {
  rules.add("batch_norm", [](const Call& c) { return batch_norm_without_update(c).output; });
  rules.add({"native_batch_norm", "_native_batch_norm_legit", "miopen_batch_norm",
             "_native_batch_norm_legit_no_training"},
            [](const Call& c) {
              const BatchNorm norm = batch_norm_without_update(c);
              return Args{norm.output, norm.mean, norm.inverse_deviation};
            });
  rules.add({"_batch_norm_no_update", "cudnn_batch_norm"}, [](const Call& c) {
    const BatchNorm norm = batch_norm_without_update(c);
    return Args{norm.output, norm.mean, norm.inverse_deviation, no_workspace(c)};
  });
  rules.add("_batch_norm_with_update", [](const Call& c) {
    note_lost_update(c);
    const BatchNorm norm = batch_norm(c, true);
    return Args{norm.output, norm.mean, norm.inverse_deviation, no_workspace(c)};
  });
  rules.add("_batch_norm_impl_index", [](const Call& c) {
    const BatchNorm norm = batch_norm_without_update(c);
    return Args{norm.output, norm.mean, norm.inverse_deviation, no_workspace(c), 0};
  });
  rules.add("_native_batch_norm_legit_functional", [](const Call& c) {
    const BatchNorm norm = batch_norm(c, c.flag("training"));
    return Args{norm.output, norm.mean, norm.inverse_deviation, norm.running_mean,
                norm.running_variance};
  });
  rules.add("_batch_norm_with_update_functional", [](const Call& c) {
    const BatchNorm norm = batch_norm(c, true);
    return Args{norm.output,     norm.mean,         norm.inverse_deviation,
                no_workspace(c), norm.running_mean, norm.running_variance};
  });
  rules.add("instance_norm", lower_instance_norm);
  rules.add("group_norm", [](const Call& c) { return group_norm(c, c["num_groups"].dim()); });
  rules.add("native_group_norm", lower_native_group_norm);
  rules.add("layer_norm", layer_norm);
  rules.add("native_layer_norm", lower_native_layer_norm);
  rules.add("rms_norm", rms_norm);
  rules.add("_fused_rms_norm", lower_fused_rms_norm);
  rules.add("_weight_norm", [](const Call& c) { return weight_norm(c).front(); });
  rules.add("_weight_norm_interface", weight_norm);
  rules.add("norm_except_dim",
            [](const Call& c) { return norm_except(c, c.tensor("v"), c["pow"].integer()); });
}

}  // namespace opcast
