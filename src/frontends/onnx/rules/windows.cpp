// Convolutions and pools.
#include <algorithm>

#include "builder/infer.h"
#include "formulas/numerics.h"
#include "formulas/windows.h"
#include "frontends/onnx/call.h"

namespace opcast::onnx {
namespace {

void check_bias(Value bias, Value result) {
  require(!bias || (bias.rank() == 1 && !known_different(bias.dim(0), result.dim(1))),
          "it needs one bias for each channel");
}

// ONNX's text, its shape inference and onnxruntime each size a ConvTranspose with auto_pad
// differently. This states onnxruntime's padding, which does not depend on the input's sizes.
void state_spread_padding(const Call& c, Attributes& attributes) {
  const std::string rule = attributes.string_or("auto_pad", "");
  if (rule.empty() || attributes.has("output_shape")) return;
  const Dims shape = infer_types(c.b.graph(), c.op(), c.inputs, attributes).front().shape;
  attributes.erase("auto_pad");
  const Dims kernel = trailing_sizes(c[1], std::ssize(shape) - 2);
  Sliding sliding = Sliding::from(attributes, static_values(kernel));
  const Ints extra = attributes.ints_or("output_padding", Ints(kernel.size(), 0));
  for (int64_t i = 0; i < sliding.rank(); ++i) {
    const int64_t total = max(Dim(sliding.extent(i)) + extra[i] - sliding.strides[i], 0).value();
    sliding.before[i] = rule == "SAME_UPPER" ? total / 2 : total - total / 2;
    sliding.after[i] = total - sliding.before[i];
  }
  attributes.set("pads", sliding.attributes().at("pads"));
}

Values convolved(const Call& c) {
  Attributes attributes = window_attributes(c);
  if (c.op() == Op::ConvTranspose) state_spread_padding(c, attributes);
  // Some exporters give the batch and the channels too.
  if (Ints sizes = attributes.ints_or("output_shape", {});
      std::ssize(sizes) == c[0].rank() && sizes.size() > 2) {
    attributes.set("output_shape", Ints(sizes.begin() + 2, sizes.end()));
  }
  const Values results = emit_sized(c.op(), c.inputs, attributes);
  check_bias(c[c.op() == Op::DeformConv ? 3 : 2], results.front());
  return results;
}

// Positions within each plane count with the first axis running fastest.
Value in_column_major_order(Value positions, Value x) {
  const Dims sizes = trailing_sizes(x, x.rank() - 2);
  Value result = positions / product(sizes) * product(sizes);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const auto place = sizes.begin() + static_cast<ptrdiff_t>(axis);
    const Value coordinate = remainder(positions / product({place + 1, sizes.end()}), *place);
    result = result + coordinate * product({sizes.begin(), place});
  }
  return result;
}

// With a stride longer than the window, auto_pad can be negative. Most kernels then fail, so the
// input is cropped by that amount first.
Value without_negative_padding(Value x, const Attributes& attributes) {
  const std::string rule = attributes.string_or("auto_pad", "");
  if (rule.empty()) return x;
  const Dims shape = infer_types(x.builder().graph(), Op::MaxPool, {x}, attributes).front().shape;
  Attributes plain = attributes;
  for (const char* name : {"auto_pad", "ceil_mode"}) plain.erase(name);
  const Sliding sliding = Sliding::from(plain, plain.at("kernel_shape").as_ints());
  for (int64_t i = 0; i < sliding.rank(); ++i) {
    if (sliding.extent(i) >= sliding.strides[i]) continue;
    const Dim size = x.dim(i + 2);
    const Dim spare = max(size - (shape[i + 2] - 1) * sliding.strides[i] - sliding.extent(i), 0);
    const Dim start = floor_div(rule == "SAME_UPPER" ? spare : max(spare - 1, 0), 2);
    if (spare != 0) x = narrow(x, i + 2, start, size - spare);
  }
  return x;
}

Values pooled(const Call& c) {
  Attributes attributes = window_attributes(c);
  attributes.erase("storage_order");
  if (!c.wants(1))
    return emit_sized(c.op(), {without_negative_padding(c[0], attributes)}, attributes);
  Types types = infer_types(c.b.graph(), Op::MaxPool, c.inputs, attributes);
  types.push_back({DType::I64, types.front().shape});
  Values results = c.b.emit_typed(Op::MaxPool, c.inputs, attributes, types);
  if (c.flag("storage_order")) results[1] = in_column_major_order(results[1], c[0]);
  return results;
}

Values global_norm(const Call& c) {
  const auto power = static_cast<double>(c.attributes.int_or("p", 2));
  const Value sums = reduce_sum(pow(abs(widened(c[0])), power), axis_range(2, c[0].rank()), true);
  return {cast(pow(sums, 1 / power), c[0].dtype())};
}

Values causal_convolution(const Call& c) {
  const Value x = c[0];
  require(x.rank() == 3, "it needs three axes");
  const int64_t dilation = c.attributes.int_or("dilation", 1);
  const Dim history = (c[1].dim(2) - 1) * dilation;
  const Value whole = c[3] ? concat({c[3], x}, 2) : pad(x, {0, 0, history}, {0, 0, 0});
  Value y = emit(Op::Conv, {whole, c[1], c[2]},
                 {{"group", c[1].dim(0).value()}, {"dilations", Ints{dilation}}});
  check_bias(c[2], y);
  if (c.attributes.string_or("activation", "none") != "none") y = y * unary(Op::Sigmoid, y);
  return {y, narrow(whole, 2, x.dim(2), history)};
}

}  // namespace

Attributes window_attributes(const Call& c) {
  Attributes attributes = c.attributes;
  const std::string padding = attributes.string_or("auto_pad", "NOTSET");
  if (padding != "NOTSET" && !padding.empty()) attributes.erase("pads");
  if (!padding.starts_with("SAME")) attributes.erase("auto_pad");
  if (!c.flag("ceil_mode")) attributes.erase("ceil_mode");
  const Ints pads = attributes.ints_or("pads", {});
  require(std::ranges::all_of(pads, [](int64_t amount) { return amount >= 0; }) ||
              c.node.op_type == "ConvTranspose",
          "its padding is negative");
  require(attributes.int_or("group", 1) > 0, "it has no groups");
  return attributes;
}

void add_windows_rules(Rules& rules) {
  rules.add("Conv ConvTranspose DeformConv", convolved);
  rules.add("ConvInteger QLinearConv",
            [](const Call& c) { return emit_sized(c.op(), c.inputs, window_attributes(c)); });
  rules.add("MaxPool AveragePool LpPool", pooled);
  rules.add("GlobalAveragePool GlobalMaxPool MaxUnpool MaxRoiPool Col2Im", as_written);
  rules.add("GlobalLpPool", global_norm);
  rules.add("CausalConvWithState", causal_convolution);
}

}  // namespace opcast::onnx
