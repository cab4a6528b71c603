// Activation functions and softmax.
#include "aten/parts/numerics.h"

namespace opcast {
namespace {

Rule single_op(Op op) {
  return [op](const Call& c) -> Arg { return unary(op, c.self()); };
}

Value parameter(const Call& c, std::string_view name, Value like) {
  return to_tensor(c.builder(), c[name], like.dtype());
}

Value leaky(Value x, double slope) { return unary(Op::LeakyRelu, x, {{"alpha", slope}}); }

Arg elu(const Call& c) {
  const Value x = c.self();
  if (is_number(c["input_scale"], 1)) {
    return scaled(unary(Op::Elu, x, {{"alpha", c["alpha"].number()}}), c["scale"]);
  }
  const Value wide = widened(x);
  const Value negative = scaled(exp_minus_one(scaled(wide, c["input_scale"])), c["alpha"]);
  return cast(scaled(where(greater(wide, 0), wide, negative), c["scale"]), x.dtype());
}

Arg prelu(const Call& c) {
  const Value x = c.self();
  const Value weight = c.tensor("weight");
  // One slope for each channel, which is the second axis.
  Dims shape(static_cast<size_t>(x.rank() > 1 ? x.rank() - 1 : x.rank()), Dim(1));
  if (x.rank() > 1) shape[0] = weight.numel();
  return emit(Op::PRelu, {x, reshape(weight, shape)});
}

Arg softplus(const Call& c) {
  const Value x = c.self();
  const Value inner = scaled(x, c["beta"]);
  Value smooth = unary(Op::Softplus, inner);
  if (!is_number(c["beta"], 1)) smooth = smooth / parameter(c, "beta", x);
  // Past 17, softplus(x) rounds to x in float32 anyway.
  if (x.dtype() != DType::F64 && c["threshold"].number() >= 17) return smooth;
  return where(greater(inner, parameter(c, "threshold", x)), x, smooth);
}

Arg hardtanh(const Call& c) {
  const Value x = c.self();
  if (is_float(x.dtype())) return c.aten("clamp", {x, c["min_val"], c["max_val"]});
  // The bounds are truncated to integers, and do not promote x.
  const auto whole = [&](std::string_view name) {
    return Arg::scalar_from(to_tensor(c.builder(), c[name], DType::I64));
  };
  return c.aten("clamp", {x, whole("min_val"), whole("max_val")});
}

Arg randomised_relu(const Call& c) {
  const Value x = c.self();
  const double lower = c["lower"].number();
  const double upper = c["upper"].number();
  if (!c.flag("training")) return leaky(x, (lower + upper) / 2);
  return where(greater(x, 0), x, x * c.call("uniform", {x, lower, upper}));
}

Rule softmax(Op op) {
  return [op](const Call& c) -> Arg {
    const DType dtype = c.flag("half_to_float") ? DType::F32 : dtype_or(c, c.self().dtype());
    const Value x = cast(c.self(), dtype);
    require(is_float(dtype), "softmax needs a floating-point type");
    if (x.numel() == 0) return x;
    if (x.rank() == 0) return squeeze(unary(op, unsqueeze(x, {0}), {{"axis", 0}}), {0});
    return unary(op, x, {{"axis", c.axis("dim", x)}});
  };
}

// A row that is all -inf gives zeros.
Arg safe_softmax(const Call& c) {
  const Value x = cast(c.self(), dtype_or(c, c.self().dtype()));
  const Value shares = c.call("softmax", {x, c["dim"]});
  return where(c.call("all", {equal(x, -kInfinity), c["dim"], true}), 0, shares);
}

void add_rectifiers(LoweringRules& rules) {
  rules.add("relu", [](const Call& c) {
    return is_unsigned(c.self().dtype()) ? c.self() : unary(Op::Relu, c.self());
  });
  rules.add("relu6", [](const Call& c) { return clamp(c.self(), 0, 6); });
  rules.add("leaky_relu",
            [](const Call& c) { return leaky(c.self(), c["negative_slope"].number()); });
  rules.add("prelu", prelu);
  rules.add("_prelu_kernel", [](const Call& c) {
    return emit(Op::PRelu, {c.self(), c.tensor("weight")});
  });
  rules.add("rrelu", randomised_relu);
  rules.add("rrelu_with_noise_functional", [](const Call& c) {
    require(!c.flag("training"), "rrelu in training mode keeps its noise", "call model.eval()");
    return Args{randomised_relu(c), c["noise"]};
  });
  rules.add("hardtanh", hardtanh);
  rules.add("threshold", [](const Call& c) {
    const Value x = c.self();
    return where(less_equal(x, parameter(c, "threshold", x)), parameter(c, "value", x), x);
  });
  rules.add("hardshrink", [](const Call& c) {
    const Value x = c.self();
    return where(less_equal(abs(x), parameter(c, "lambd", x)), 0, x);
  });
  rules.add("softshrink", [](const Call& c) {
    const double limit = c["lambd"].number();
    return c.self() - clamp(c.self(), -limit, limit);
  });
}

}  // namespace

void add_activations_rules(LoweringRules& rules) {
  add_rectifiers(rules);
  rules.add("elu", elu);
  rules.add("selu", single_op(Op::Selu));
  rules.add("celu", [](const Call& c) {
    const double alpha = c["alpha"].number();
    if (alpha > 0) return unary(Op::Celu, c.self(), {{"alpha", alpha}});
    return c.call("elu", {c.self(), alpha, 1, 1 / alpha});
  });
  rules.add("gelu", [](const Call& c) {
    const bool by_tanh = c["approximate"].value_or("none").string() == "tanh";
    return unary(Op::Gelu, c.self(), by_tanh ? Attributes{{"approximate", "tanh"}} : Attributes{});
  });
  rules.add("silu", [](const Call& c) { return c.self() * unary(Op::Sigmoid, c.self()); });
  rules.add("mish", single_op(Op::Mish));
  rules.add("hardswish", single_op(Op::HardSwish));
  rules.add("hardsigmoid", [](const Call& c) {
    return unary(Op::HardSigmoid, c.self(), {{"alpha", 1.0 / 6}, {"beta", 0.5}});
  });
  rules.add("softplus", softplus);
  rules.add("log_sigmoid", float_formula(log_sigmoid));
  rules.add("log_sigmoid_forward", [](const Call& c) {
    return Args{c.call("log_sigmoid", {c.self()}), exp(-abs(c.self()))};
  });
  rules.add("glu", [](const Call& c) {
    const int64_t axis = c.axis("dim", c.self());
    const Dim half = floor_div(c.self().dim(axis), 2);
    const Values parts = split(c.self(), axis, {half, half});
    return parts[0] * unary(Op::Sigmoid, parts[1]);
  });
  rules.add({"softmax", "_softmax", "special_softmax"}, softmax(Op::Softmax));
  rules.add({"log_softmax", "_log_softmax", "special_log_softmax"}, softmax(Op::LogSoftmax));
  rules.add("_safe_softmax", safe_softmax);
  rules.add("_softmax_backward_data", [](const Call& c) {
    const Value shares = widened(c.tensor("output"));
    const Value weighted = widened(c.tensor("grad_output")) * shares;
    const Value total = c.call("sum", {weighted, Ints{c["dim"].integer()}, true});
    return cast(weighted - shares * total, c["input_dtype"].dtype());
  });
}

}  // namespace opcast
