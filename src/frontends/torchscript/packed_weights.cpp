#include "frontends/torchscript/packed_weights.h"

#include <utility>

#include "frontends/torchscript/builtins.h"
#include "frontends/torchscript/lists.h"

namespace opcast::script {
namespace {

Datum tuple_of(const Ints& numbers) {
  Data items;
  for (const int64_t number : numbers) items.emplace_back(number);
  return Datum::tuple(std::move(items));
}

Ints constant_ints(Machine& machine, const Datum& datum) {
  if (!datum.is_tensor()) {
    Ints joined;
    for (const Datum& item : machine.items(datum)) {
      joined.push_back(item.is_tensor() ? Arg::scalar_from(machine.read(item)).integer()
                                        : item.arg().integer());
    }
    return joined;
  }
  const Tensor* constant = machine.read(datum).constant();
  require(constant != nullptr && constant->numel() < 64, "the settings are not constants");
  return constant->ints();
}

// `settings` is the spatial rank, then stride, padding, dilation and output padding for each axis,
// then the groups, and whether it is transposed.
Datum convolution(const Datum& weight, const Datum& bias, const Ints& settings) {
  const int64_t rank = settings.empty() ? 0 : settings[0];
  require(rank >= 1 && rank <= 3 && std::ssize(settings) == 4 * rank + 3,
          "the settings have the wrong length");
  Data parts{weight, bias};
  for (int64_t i = 0; i < 4; ++i) {
    const auto first = settings.begin() + 1 + i * rank;
    parts.push_back(tuple_of(Ints(first, first + rank)));
  }
  parts.emplace_back(settings[settings.size() - 2]);
  parts.emplace_back((settings.back() & 1) != 0);
  return Datum::tuple(std::move(parts));
}

Datum restore_convolution(Machine& machine, const Datum& state) {
  const auto part = [&](int64_t index) { return item_at(machine, state, index); };
  if (part(0).is_string()) {  // version 2
    return convolution(item_at(machine, part(1), 1), item_at(machine, part(2), 0),
                       constant_ints(machine, item_at(machine, part(1), 0)));
  }
  if (part(0).is_number()) {  // version 3
    return convolution(item_at(machine, part(2), 1), item_at(machine, part(2), 2),
                       constant_ints(machine, part(1)));
  }
  Ints settings{length_of(machine, part(2)).value()};
  for (int64_t i = 2; i < 5; ++i) {
    for (const int64_t number : constant_ints(machine, part(i))) settings.push_back(number);
  }
  settings.resize(settings.size() + static_cast<size_t>(settings[0]));
  settings.push_back(Arg::scalar_from(machine.read(part(5))).integer());
  settings.push_back(0);
  return convolution(part(0), part(1), settings);
}

// The state is (kind, tensors, floats, ints, packed weights).
Datum restore_cell(Machine& machine, const Datum& state) {
  const std::string kind = item_at(machine, state, 0).text();
  if (kind == "quantized")
    return Datum::broken(
        "this recurrent layer has the int8 format of torch 1.5, which is not supported");
  const Datum weights = item_at(machine, state, 4);
  const Ints flags = constant_ints(machine, item_at(machine, state, 3));
  return Datum::tuple({item_at(machine, weights, 0), item_at(machine, weights, 1),
                       Arg(!flags.empty() && flags[0] != 0)});
}

Datum pack_convolution(const Invocation& call) {
  Machine& machine = call.machine;
  const bool is_transposed = call.name.starts_with("conv_transpose");
  const auto setting = [&](size_t position) { return Datum::tuple(machine.items(call[position])); };
  const Datum no_padding = tuple_of(Ints(machine.items(call[2]).size()));
  return Datum::tuple({call[0], call[1], setting(2), setting(3), setting(is_transposed ? 5 : 4),
                       is_transposed ? setting(4) : no_padding, call[is_transposed ? 6 : 5],
                       Arg(is_transposed)});
}

}  // namespace

Datum restore_packed_weights(Machine& machine, const std::string& type, const Datum& state) {
  try {
    if (type.starts_with("torch.classes.quantized.Conv"))
      return restore_convolution(machine, state);
    if (type == "torch.classes.rnn.CellParamsBase") return restore_cell(machine, state);
    if (type == "torch.classes.quantized.LinearPackedParamsBase") {
      return Datum::tuple({item_at(machine, state, 0), item_at(machine, state, 1)});
    }
  } catch (const Raised&) {
    throw FormatError(cat("the state of ", printable(type), " is incomplete"));
  }
  return Datum::broken(cat(type, " is a native class, whose code is not in the archive"));
}

std::optional<Datum> call_on_packed_weights(const Invocation& call) {
  const bool is_quantized_op = call.op.starts_with("quantized::");
  if (call.op == "aten::unpack" ||
      (is_quantized_op && (call.name.ends_with("_unpack") || call.name == "linear_unpack_fp16"))) {
    if (!call[0].is(Datum::Kind::Tuple)) return std::nullopt;
    return Datum::tuple({item_at(call.machine, call[0], 0), item_at(call.machine, call[0], 1)});
  }
  if (!is_quantized_op) return std::nullopt;
  if (call.is({"linear_prepack", "linear_prepack_fp16"})) {
    return Datum::tuple({call[0], call.optional(1, "B")});
  }
  if (call.is({"make_quantized_cell_params_dynamic", "make_quantized_cell_params_fp16"})) {
    return Datum::tuple({call[0], call[1], call.optional(4, "reduce_range").arg().value_or(false)});
  }
  if (call.name.starts_with("conv") && call.name.ends_with("_prepack"))
    return pack_convolution(call);
  return std::nullopt;
}

}  // namespace opcast::script
