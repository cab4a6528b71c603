// onnxruntime's fused activations, products and norms, for targets that lack them.
#include <algorithm>

#include "frontends/onnx/call.h"

namespace opcast::onnx {
namespace {

Value plus(Value x, Value addend) { return addend ? x + addend : x; }
Value fast_gelu(Value x) { return unary(Op::Gelu, x, {{"approximate", "tanh"}}); }

Value activated(Value x, const std::string& name, const Floats& parameters) {
  if (name.empty()) return x;
  if (name == "Clip" && parameters.size() == 2) return clamp(x, parameters[0], parameters[1]);
  const std::optional<Op> op = op_from_name(name);
  const Strings plain = {"Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "HardSwish"};
  if (op && std::ranges::count(plain, name) != 0) return unary(*op, x);
  if (!op || (op != Op::LeakyRelu && op != Op::Elu && op != Op::HardSigmoid))
    decline(cat("opcast has no standard form of its activation ", name));
  Attributes attributes;
  if (!parameters.empty()) attributes.set("alpha", parameters[0]);
  if (parameters.size() > 1 && op == Op::HardSigmoid) attributes.set("beta", parameters[1]);
  return unary(*op, x, attributes);
}

Values fused_convolution(const Call& c) {
  Attributes attributes = window_attributes(c);
  const Attribute* parameters = c.attributes.find("activation_params");
  attributes.erase("activation");
  attributes.erase("activation_params");
  return {activated(plus(emit(Op::Conv, {c[0], c[1], c[2]}, attributes), c[3]),
                    c.attributes.string_or("activation", ""),
                    parameters != nullptr ? parameters->as_floats() : Floats())};
}

Values fused_gemm(const Call& c) {
  Floats parameters;
  for (const char* name : {"activation_alpha", "activation_beta"}) {
    if (c.attributes.has(name)) parameters.push_back(c.attributes.at(name).as_float());
  }
  return {activated(emit(Op::Gemm, c.inputs, c.only({"alpha", "beta", "transA", "transB"})),
                    c.attributes.string_or("activation", ""), parameters)};
}

Values fused_product(const Call& c) {
  const auto operand = [&](Value x, const char* batch_flag, const char* flag) {
    if (c.flag(batch_flag)) x = move_axis(x, 0, -2);
    return c.flag(flag) && x.rank() > 1 ? swap_axes(x, -1, -2) : x;
  };
  return {matmul(operand(c[0], "transBatchA", "transA"), operand(c[1], "transBatchB", "transB")) *
          c.attributes.float_or("alpha", 1)};
}

Value normalised(const Call& c, Op op, const Values& operands) {
  require(operands[1].rank() == 1, "its scale must be a vector");
  return emit(op, operands, {{"axis", -1}, {"epsilon", c.attributes.float_or("epsilon", 1e-12)}});
}

// Output 3 is the sum, which is the next layer's residual.
Values skip_norm(const Call& c) {
  const bool centres = c.node.op_type == "SkipLayerNormalization";
  const Value sum = emit(Op::Add, {plus(c[0], c[centres ? 4 : 3]), c[1]});
  const Value y = centres ? normalised(c, Op::LayerNormalization, {sum, c[2], c[3]})
                          : normalised(c, Op::RMSNormalization, {sum, c[2]});
  return {y, {}, {}, sum};
}

// Output 1 is the number of tokens in each row.
Values embedding_norm(const Call& c) {
  const Value positions = c[8] ? c[8] : iota(c.b, c[0].dim(1));
  Value sum = gather(c[2], c[0], 0) + gather(c[3], positions, 0);
  if (c[1] && c[4]) sum = sum + gather(c[4], c[1], 0);
  const Value lengths = c[7] ? reduce_sum(cast(equal(c[7], 1), DType::I32), {1})
                             : full(c.b, {c[0].dim(0)}, 0, DType::I32);
  return {normalised(c, Op::LayerNormalization, {sum, c[5], c[6]}), lengths, sum};
}

Values group_norm(const Call& c) {
  const bool channels_last = c.flag("channels_last", true);
  const Value x = channels_last ? move_axis(c[0], -1, 1) : c[0];
  require(c.integer("groups") > 0, "it has no groups");
  Value y = emit(
      Op::GroupNormalization, {x, cast(c[1], x.dtype()), cast(c[2], x.dtype())},
      {{"num_groups", c.integer("groups")}, {"epsilon", c.attributes.float_or("epsilon", 1e-5)}});
  if (c.flag("activation")) y = y * unary(Op::Sigmoid, y);
  return {channels_last ? move_axis(y, 1, -1) : y};
}

Values gated_gelu(const Call& c) {
  const Dim half = floor_div(c[0].dim(-1), 2);
  const Values halves = split(plus(c[0], c[1]), -1, {half, half});
  return {halves[0] * unary(Op::Gelu, halves[1])};
}

}  // namespace

void add_onnxruntime_layers_rules(Rules& rules) {
  rules.add("com.microsoft::Gelu com.microsoft::BiasGelu",
            [](const Call& c) { return Values{unary(Op::Gelu, plus(c[0], c[1]))}; });
  rules.add("com.microsoft::FastGelu",
            [](const Call& c) { return Values{fast_gelu(plus(c[0], c[1]))}; });
  rules.add("com.microsoft::GemmFastGelu",
            [](const Call& c) { return Values{fast_gelu(plus(matmul(c[0], c[1]), c[2]))}; });
  rules.add("com.microsoft::QuickGelu", [](const Call& c) {
    return Values{c[0] * unary(Op::Sigmoid, c[0] * c.attributes.float_or("alpha", 1.702))};
  });
  rules.add("com.microsoft::BiasSplitGelu", gated_gelu);
  rules.add("com.microsoft::BiasAdd",
            [](const Call& c) { return Values{plus(plus(c[0], c[1]), c[2])}; });
  rules.add("com.microsoft::FusedConv", fused_convolution);
  rules.add("com.microsoft::FusedGemm", fused_gemm);
  rules.add("com.microsoft::FusedMatMul com.microsoft::TransposeMatMul", fused_product);
  rules.add("com.microsoft::SkipLayerNormalization com.microsoft::SkipSimplifiedLayerNormalization",
            skip_norm);
  rules.add("com.microsoft::EmbedLayerNormalization", embedding_norm);
  rules.add("com.microsoft::GroupNorm", group_norm);
}

}  // namespace opcast::onnx
