// Ops that no model's source names: PyTorch's fast paths and its own passes put them in archives.
#include <algorithm>
#include <array>
#include <utility>

#include "aten/promotion.h"
#include "builder/ops.h"
#include "frontends/torchscript/builtins.h"

namespace opcast::script {
namespace {

constexpr auto kCasts = std::to_array<std::pair<std::string_view, DType>>({
    {"_cast_Byte", DType::U8},
    {"_cast_Char", DType::I8},
    {"_cast_Short", DType::I16},
    {"_cast_Int", DType::I32},
    {"_cast_Long", DType::I64},
    {"_cast_Half", DType::F16},
    {"_cast_Float", DType::F32},
    {"_cast_Double", DType::F64},
});

// nn.TransformerEncoder packs a padded batch into a nested tensor, which is kept here as the tuple
// (batch, where it is not padding).
std::optional<Datum> call_on_nested(const Invocation& call) {
  Machine& machine = call.machine;
  if (call.name == "_nested_tensor_from_mask") {
    const Value mask = machine.read(call[1]);
    const Value lengths = reduce_sum(cast(mask, DType::I64), {1}, true);
    return Datum::tuple(
        {call[0], machine.tensor(less(iota(machine.builder, mask.dim(1)), lengths))});
  }
  if (!call.is({"_transformer_encoder_layer_fwd", "to_padded_tensor"}) ||
      !call[0].is(Datum::Kind::Tuple)) {
    return std::nullopt;
  }
  const Data parts = call[0].items();
  require(parts.size() == 2, "expected a nested tensor");
  const Value present = machine.read(parts[1]);
  if (call.name == "to_padded_tensor") {
    const Value x = machine.read(parts[0]);
    const Value padded =
        where(unsqueeze(present, {2}), x, to_tensor(machine.builder, call[1].arg(), x.dtype()));
    if (!call.optional(2, "output_size").is_none()) return machine.tensor(padded);
    const Value longest = reduce_max(reduce_sum(cast(present, DType::I64), {1}), {0});
    return machine.tensor(
        narrow(padded, 1, 0, machine.builder.as_dim(longest, {0, Interval::kMax})));
  }
  constexpr size_t kMaskPosition = 18;
  constexpr int kKeyPaddingMask = 1;
  Data arguments = call.arguments;
  arguments.resize(kMaskPosition);
  arguments[0] = parts[0];
  arguments.insert(arguments.end(), {machine.tensor(logical_not(present)), Arg(kKeyPaddingMask)});
  return Datum::tuple({call_builtin(machine, call.op, arguments, {}), parts[1]});
}

}  // namespace

std::optional<Datum> call_fused(const Invocation& call) {
  Machine& machine = call.machine;
  const auto aten = [&](const char* name, const Data& arguments) {
    return call_builtin(machine, cat("aten::", name), arguments, {});
  };
  if (const auto* found =
          std::ranges::find(kCasts, call.name, [](const auto& entry) { return entry.first; });
      found != kCasts.end()) {
    return aten("to", {call[0], Arg(c10_code(found->second))});
  }
  if (call.name == "_add_relu")
    return aten("relu", {call_builtin(machine, "aten::add", call.arguments, call.keywords)});
  if (call.name == "_add_relu_")
    return aten("relu_", {call_builtin(machine, "aten::add_", call.arguments, call.keywords)});
  if (call.name == "cudnn_convolution_relu") return aten("relu", {aten("conv2d", call.arguments)});
  if (call.name == "cudnn_convolution_add_relu") {
    const Datum y = aten("conv2d", {call[0], call[1], call[4], call[5], call[6], call[7], call[8]});
    return aten("relu", {call_builtin(machine, "aten::add", {y, call[2]},
                                      {{"alpha", call[3].arg().value_or(1)}})});
  }
  if (call.name == "_dim_arange") return aten("arange", {aten("size", call.arguments)});
  if (call.name == "_reshape_from_tensor")
    return aten("reshape", {call[0], aten("tolist", {call[1]})});
  return call_on_nested(call);
}

}  // namespace opcast::script
