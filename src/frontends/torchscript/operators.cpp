// Calls of PyTorch's operators: what old archives meant by them, and what tracing lost.
#include <algorithm>

#include "aten/promotion.h"
#include "frontends/torchscript/builtins.h"
#include "frontends/torchscript/control_flow.h"

namespace opcast::script {
namespace {

// Tracing turns the number in `x * 0.5` into a 0-d float64 constant, which would promote otherwise.
void restore_traced_numbers(const Invocation& call, NamedArgs& arguments) {
  const std::string_view name = call.name.substr(0, call.name.size() - call.name.ends_with('_'));
  constexpr std::string_view kArithmetic[] = {"add", "sub",          "rsub",       "mul",
                                              "div", "floor_divide", "true_divide"};
  if (std::ranges::find(kArithmetic, name) == std::end(kArithmetic) || call.size() < 2) return;
  if (!call[0].is_tensor() || !call[1].is_tensor()) return;
  const auto& numbers = call.machine.traced_numbers;
  const auto found = numbers.find(call[1].arg().handle());
  if (found != numbers.end() && call.machine.read(call[1]).constant() != nullptr) {
    arguments[1].second = found->second;
  }
}

bool is_never_negative(Machine& machine, const Arg& operand) {
  const Arg value = machine.lowering.to_values(operand);
  if (value.is(Arg::Kind::Int)) return known_le(0, value.dim());
  if (value.is_constant_number()) return value.number() >= 0;
  const Dims* contents = value.tensor().contents();
  return is_unsigned(value.tensor().dtype()) ||
         (contents != nullptr &&
          std::ranges::all_of(*contents, [](const Dim& item) { return known_le(0, item); }));
}

void upgrade(const Invocation& call, NamedArgs& arguments) {
  Machine& machine = call.machine;
  const int64_t version = machine.dialect.version;
  if (call.is({"div", "div_"}) && version < 4 && call.size() == 2 &&
      std::ranges::count(arguments, "rounding_mode", &NamedArgs::value_type::first) == 0) {
    const Arg operands = machine.lowering.to_values(Args{arguments[0].second, arguments[1].second});
    if (is_integer_or_bool(result_type(operands.items()))) {
      arguments.emplace_back("rounding_mode", "trunc");
    }
  }
  if (call.name == "full" && version < 5 && call.size() > 1 && call[1].is_number() &&
      call.optional(call.size(), "dtype").is_none()) {
    arguments[1].second = machine.compute("float", {arguments[1].second});
  }
  if (call.is({"linspace", "logspace"}) && call.size() >= 2 &&
      call.optional(2, "steps").is_none()) {
    if (call.size() == 2) arguments.emplace(arguments.begin() + 2);
    arguments[2].second = 100;
  }
  if (call.is({"floor_divide", "floor_divide_"}) && machine.dialect.may_truncate_floor_divide &&
      call.size() >= 2 &&
      !(is_never_negative(machine, arguments[0].second) &&
        is_never_negative(machine, arguments[1].second))) {
    machine.builder.note(
        NoteKind::Ambiguity,
        "floor_divide rounded towards zero up to torch 1.12, and this archive "
        "does not say which torch wrote it; it rounds down here, as it does today");
  }
}

// Undoing one of these would need the tensor's old sizes back.
void check_keeps_shape(const Invocation& call) {
  const Machine& machine = call.machine;
  if (machine.regions.empty() ||
      !call.is({"t_", "transpose_", "swapaxes_", "swapdims_", "squeeze_", "unsqueeze_", "resize_",
                "resize_as_", "set_", "as_strided_"})) {
    return;
  }
  require(machine.memory.is_newer(call[0].arg().handle(), machine.regions.back()),
          "this changes the shape of a tensor in place, inside a run-time branch or loop",
          "assign the result of the form without the underscore");
}

std::optional<size_t> run_time_flag(const Invocation& call, const NamedArgs& arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i].second.is(Arg::Kind::RuntimeScalar)) continue;
    const Schema* schema = resolve_overload(call.op, arguments);
    if (schema == nullptr) break;
    const auto& parameters = schema->parameters;
    const Parameter& parameter =
        i < call.size() ? parameters[i]
                        : *std::ranges::find(parameters, arguments[i].first, &Parameter::name);
    if (parameter.type == "bool") return i;
  }
  return std::nullopt;
}

}  // namespace

// Rules need to know their flags, and which arguments are None, so each case gets a branch.
Datum call_operator(const Invocation& call) {
  if (std::optional<Datum> result = call.by_cases_of(Datum::Kind::Maybe)) return *result;
  NamedArgs arguments = call.to_args();
  if (const std::optional<size_t> flag = run_time_flag(call, arguments)) {
    return choose(
        call.machine, call.machine.truth(arguments[*flag].second),
        [&] { return call.with(*flag, Arg(true)); }, [&] { return call.with(*flag, Arg(false)); });
  }
  if (call.op.starts_with("aten::")) {
    restore_traced_numbers(call, arguments);
    upgrade(call, arguments);
    check_keeps_shape(call);
  }
  return call.machine.call(call.op, arguments);
}

}  // namespace opcast::script
