// The `quantized` namespace: layers with packed weights, and ops that are told their output's
// scale.
#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "aten/parts/quantization.h"
#include "aten/rule.h"

namespace opcast {
namespace {

bool has_relu(const Call& c) {
  const std::string& name = c.schema().name;
  return name.find("_relu") != std::string::npos && name.find("leaky") == std::string::npos;
}

const Args& packed_parts(const Call& c, size_t count) {
  const auto& parameters = c.schema().parameters;
  const auto packed = std::ranges::find_if(parameters, [](const Parameter& parameter) {
    return parameter.type.starts_with("__torch__");
  });
  const Args& parts = c.at(static_cast<size_t>(packed - parameters.begin())).items();
  require(parts.size() == count, "its packed weight is for another kind of layer");
  return parts;
}

// The first parameter whose name has this in it; the schemas do not agree on the rest.
const Arg& named_like(const Call& c, std::string_view part) {
  for (const Parameter& parameter : c.schema().parameters) {
    if (parameter.name.find(part) != std::string::npos) return c[parameter.name];
  }
  decline("this overload does not give its output's scale");
}

Value requantized(const Call& c, Value real, Value input) {
  const Quantized like = quantized_parts(input);
  if (has_relu(c)) real = unary(Op::Relu, real);
  if (named_like(c, "scale").is_none()) return quantize(real, like);
  return quantize(real, make_scheme(c.builder(), named_like(c, "scale"),
                                    named_like(c, "zero_point"), like.integers.dtype()));
}

// Integer kernels want the bias as int32, in steps of the product of the two scales.
Value bias_in_steps(Value bias, const Quantized& x, const Quantized& weight) {
  if (!bias || !bias.constant() || !x.scale.constant() || !weight.scale.constant()) return bias;
  const Floats real = bias.constant()->floats();
  Floats scales = weight.scale.constant()->floats();
  if (scales.size() != 1 && scales.size() != real.size()) return bias;
  for (double& scale : scales)
    scale = static_cast<float>(scale * x.scale.constant()->floats().at(0));
  Floats steps;
  for (size_t i = 0; i < real.size(); ++i) {
    steps.push_back(std::nearbyint(real[i] / scales[i % scales.size()]));
    if (!(std::abs(steps.back()) < 1 << 30)) return bias;
  }
  Builder& b = bias.builder();
  const Ints shape = weight.scale.constant()->shape();
  return emit(Op::DequantizeLinear,
              {b.constant(Tensor::from_floats(DType::I32, {std::ssize(steps)}, steps), bias->name),
               b.constant(Tensor::from_floats(DType::F32, shape, scales)),
               b.constant(Tensor::from_ints(DType::I32, shape, Ints(scales.size())))},
              weight.axis < 0 ? Attributes() : Attributes{{"axis", 0}});
}

Arg convolution(const Call& c) {
  Args parts = packed_parts(c, 8);
  const Quantized x = quantized_parts(c.at(0).tensor());
  Quantized weight = quantized_parts(parts[0].tensor());
  // A 1-D convolution is packed as a 2-D one of height 1.
  if (c.schema().name.find("1d") != std::string::npos && weight.integers.rank() == 4) {
    weight.integers = squeeze(weight.integers, {2});
    for (size_t i = 2; i < 6; ++i) parts[i] = Args{parts[i].items().at(1)};
  }
  Value y = c.call("convolution",
                   {dequantize(x), dequantize(weight), bias_in_steps(parts[1].tensor(), x, weight),
                    parts[2], parts[3], parts[4], parts[7], parts[5], parts[6]});
  if (c.has("qaccum")) y = y + dequantize(c.tensor("qaccum"));
  return requantized(c, y, c.at(0).tensor());
}

// As a matrix, so that nothing comes between Gemm and its DequantizeLinear and QuantizeLinear.
Arg linear(const Call& c) {
  const Args& parts = packed_parts(c, 2);
  const Quantized weight = quantized_parts(parts[0].tensor());
  Quantized x = quantized_parts(c.at(0).tensor());
  const Dim features = x.integers.dim(-1);
  Dims shape = x.integers.shape();
  shape.pop_back();
  x.integers = reshape(x.integers, {product(shape), features});
  shape.push_back(weight.integers.dim(0));
  Value y = emit(Op::Gemm,
                 {dequantize(x), dequantize(weight), bias_in_steps(parts[1].tensor(), x, weight)},
                 {{"transB", 1}});
  if (c.has("negative_slope")) y = c.call("leaky_relu", {y, c["negative_slope"]});
  if (c.schema().name.ends_with("tanh")) y = unary(Op::Tanh, y);
  Quantized result = quantized_parts(requantized(c, y, c.at(0).tensor()));
  result.integers = reshape(result.integers, shape);
  return as_quantized(result);
}

// The scheme that covers x and 0 in `steps` steps, as PyTorch picks it on each call.
Quantized dynamic_scheme(Value x, int steps) {
  constexpr double kSmallestScale = 6.1e-5;
  const Ints axes = axis_range(0, x.rank());
  const Value low = minimum(reduce_min(x, axes), 0);
  const Value step = (maximum(reduce_max(x, axes), 0) - low) / steps;
  const Value zero_point = unary(Op::Round, -low / maximum(step, 1e-37));
  return {{}, maximum(step, kSmallestScale), cast(zero_point, DType::U8)};
}

Arg dynamic_linear(const Call& c) {
  const Args& parts = packed_parts(c, 2);
  const Value x = c.at(0).tensor();
  Value y;
  if (c.schema().name.ends_with("fp16")) {
    const Value weight = cast(cast(parts[0].tensor(), DType::F16), DType::F32);
    y = c.call("linear", {x, weight, parts[1]});
  } else {
    const Quantized weight = quantized_parts(parts[0].tensor());
    require(!known_different(x.dim(-1), weight.integers.dim(1)), "the sizes do not match");
    const Quantized scheme = dynamic_scheme(x, c.flag("reduce_range") ? 127 : 255);
    Dims shape = x.shape();
    shape.back() = weight.integers.dim(0);
    const Value sums = emit(Op::MatMulInteger,
                            {quantize_integers(x, scheme), transpose(weight.integers, {1, 0}),
                             scheme.zero_point, weight.zero_point},
                            {}, {DType::I32, shape});
    y = cast(sums, DType::F32) * (scheme.scale * weight.scale);
    if (!parts[1].is_none()) y = y + parts[1].tensor();
  }
  return has_relu(c) ? unary(Op::Relu, y) : y;
}

// With a number, PyTorch works out the output's scheme from the input's.
Arg with_number(const Call& c, Op op) {
  const Quantized x = quantized_parts(c.tensor("qa"));
  const auto known = [](const Arg& arg) {
    return (arg.is_tensor() ? Arg::scalar_from(arg.tensor()) : arg).number();
  };
  const DType stored = x.integers.dtype();
  const auto low = static_cast<double>(lowest_integer(stored));
  const auto high = static_cast<double>(highest_integer(stored));
  double number = known(c["b"]);
  double scale = known(x.scale);
  double zero = known(x.zero_point);
  if (op == Op::Add) {
    const double steps = std::nearbyint(number / scale);
    number = steps * scale;
    zero -= steps;
    scale *= std::max({high - zero, zero - low, high - low}) / (high - low);
    zero = std::clamp(zero, low, high);
  } else {
    zero = number > 0 ? zero : number < 0 ? high - (zero - low) : 0;
    scale = number == 0 ? 1 : scale * std::abs(number);
  }
  const Value real = binary(op, dequantize(x), number);
  return quantize(has_relu(c) ? unary(Op::Relu, real) : real,
                  make_scheme(c.builder(), scale, zero, stored));
}

Rule arithmetic(Op op) {
  return [op](const Call& c) -> Arg {
    require(!c.has("out"), "its out= form is not supported");
    if (c.has("b")) return with_number(c, op);
    const Value a = c.tensor("qa");
    return requantized(c, binary(op, dequantize(a), dequantize(c.tensor("qb"))), a);
  };
}

// `body` gets the real values of the first argument.
Rule around(Value (*body)(const Call&, Value)) {
  return [body](const Call& c) -> Arg {
    const Value x = c.at(0).tensor();
    return requantized(c, body(c, dequantize(x)), x);
  };
}

// The op of the same name and arguments in aten.
Rule as_aten(std::string name, size_t arguments) {
  return [name = std::move(name), arguments](const Call& c) {
    return c.aten(name,
                  Args(c.arguments().begin(), c.arguments().begin() + std::ptrdiff_t(arguments)));
  };
}

void add_normalisations(LoweringRules& rules) {
  rules.add(
      {"quantized::batch_norm", "quantized::batch_norm_relu", "quantized::batch_norm1d",
       "quantized::batch_norm1d_relu", "quantized::batch_norm2d", "quantized::batch_norm2d_relu",
       "quantized::batch_norm3d", "quantized::batch_norm3d_relu"},
      around([](const Call& c, Value x) {
        return c.call("batch_norm", {x, c["weight"], c["bias"], c["mean"], c["var"], false, 0.0,
                                     c["eps"], false});
      }));
  rules.add("quantized::layer_norm", around([](const Call& c, Value x) {
              return c.call("layer_norm", {x, c.at(1), c["weight"], c["bias"], c["eps"]});
            }));
  rules.add("quantized::group_norm", around([](const Call& c, Value x) {
              return c.call("group_norm", {x, c.at(1), c["weight"], c["bias"], c["eps"]});
            }));
  rules.add("quantized::instance_norm", around([](const Call& c, Value x) {
              return c.call("group_norm", {x, x.dim(1), c["weight"], c["bias"], c["eps"]});
            }));
}

void add_activations(LoweringRules& rules) {
  rules.add("quantized::hardswish",
            around([](const Call& c, Value x) { return c.call("hardswish", {x}); }));
  rules.add("quantized::sigmoid",
            around([](const Call&, Value x) { return unary(Op::Sigmoid, x); }));
  rules.add("quantized::softmax", around([](const Call& c, Value x) {
              return c.call("softmax", {x, c["dim"]});
            }));
  rules.add("quantized::elu", around([](const Call& c, Value x) {
              return c.call("elu", {x, c["alpha"], c["scale"], c["input_scale"]});
            }));
  rules.add("quantized::prelu", around([](const Call& c, Value x) {
              return c.call("prelu", {x, dequantize(c.tensor("weight"))});
            }));
  rules.add("quantized::leaky_relu", around([](const Call& c, Value x) {
              return c.call("leaky_relu", {x, c["negative_slope"]});
            }));
  rules.add("quantized::relu6", as_aten("relu6", 1));
  rules.add("quantized::clamp", as_aten("clamp", 3));
  rules.add("quantized::max_pool1d", as_aten("max_pool1d", 6));
  rules.add("quantized::max_pool2d", as_aten("max_pool2d", 6));
}

}  // namespace

void add_quantized_layers_rules(LoweringRules& rules) {
  rules.add({"quantized::conv1d", "quantized::conv1d_relu", "quantized::conv2d",
             "quantized::conv2d_relu", "quantized::conv2d_add", "quantized::conv2d_add_relu",
             "quantized::conv3d", "quantized::conv3d_relu", "quantized::conv_transpose1d",
             "quantized::conv_transpose2d", "quantized::conv_transpose3d"},
            convolution);
  rules.add({"quantized::linear", "quantized::linear_relu", "quantized::linear_leaky_relu",
             "quantized::linear_tanh"},
            linear);
  rules.add({"quantized::linear_dynamic", "quantized::linear_relu_dynamic",
             "quantized::linear_dynamic_fp16", "quantized::linear_relu_dynamic_fp16"},
            dynamic_linear);
  rules.add({"quantized::add", "quantized::add_relu", "quantized::add_scalar",
             "quantized::add_scalar_relu"},
            arithmetic(Op::Add));
  rules.add({"quantized::mul", "quantized::mul_relu", "quantized::mul_scalar",
             "quantized::mul_scalar_relu"},
            arithmetic(Op::Mul));
  rules.add("quantized::matmul", around([](const Call& c, Value x) {
              return c.call("matmul", {x, dequantize(c.tensor("qb"))});
            }));
  rules.add({"quantized::cat", "quantized::cat_relu"}, [](const Call& c) -> Arg {
    Values parts = c.at(0).tensors();
    require(!parts.empty(), "it has nothing to join");
    const Value first = parts[0];
    for (Value& part : parts) part = dequantize(part);
    return requantized(c, c.call("cat", {parts, c["dim"]}), first);
  });
  add_normalisations(rules);
  add_activations(rules);
}

}  // namespace opcast
