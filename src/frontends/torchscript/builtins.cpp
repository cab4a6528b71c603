#include "frontends/torchscript/builtins.h"

#include <algorithm>

#include "frontends/torchscript/control_flow.h"
#include "frontends/torchscript/lists.h"

namespace opcast::script {
namespace {

bool is_sequence(const Machine& machine, const Datum& datum) {
  return datum.is(Datum::Kind::Tuple) || machine.cell_of(datum, Cell::Kind::List) != nullptr;
}

Arg is_same_object(Machine& machine, const Datum& a, const Datum& b) {
  if (a.is_none() || b.is_none()) return is_none(machine, a.is_none() ? b : a);
  require(!a.is(Datum::Kind::Maybe) && !b.is(Datum::Kind::Maybe),
          "`is` cannot compare two values that may be None at run time");
  if (a.is(Arg::Kind::RuntimeScalar) || b.is(Arg::Kind::RuntimeScalar))
    return equals(machine, a, b);
  if (identical(a, b)) return true;
  if (a.is_tensor() && b.is_tensor()) {
    const TensorId other = machine.memory.base_of(b.arg().handle());
    require(other == machine.memory.base_of(a.arg().handle()) ||
                !machine.memory.may_share(a.arg().handle(), other),
            "whether these two are the same tensor is known only at run time");
  }
  return false;
}

// Those that take values of any kind, or that ask about a Python process that is not there.
std::optional<Datum> call_generic(const Invocation& call) {
  Machine& machine = call.machine;
  if (call.name == "RaiseException") machine.raise(call[0].is_string() ? call[0].text() : "");
  if (call.is({"__is__", "__isnot__"})) {
    const Arg same = is_same_object(machine, call[0], call[1]);
    return call.name == "__is__" ? same : machine.compute("not_", {same});
  }
  if (call.is({"_unwrap_optional", "unchecked_unwrap_optional"})) {
    if (call[0].is_none()) machine.raise("unwrapping None");
    return call[0].is(Datum::Kind::Maybe) ? call[0].items()[1] : call[0];
  }
  if (call.is({"eq", "ne"}) && !call[0].is_tensor() && !call[1].is_tensor()) {
    if (call[0].is_number() && call[1].is_number()) return std::nullopt;
    const Arg equal = equals(machine, call[0], call[1]);
    return call.name == "eq" ? equal : machine.compute("not_", {equal});
  }
  if (call.is({"name", "value"}) && call[0].tuple_type() != nullptr) {
    return item_at(machine, call[0], call.name == "name" ? 0 : 1);
  }
  require(call.name != "ConstantMKLDNNTensor",
          "the archive lacks this weight's values, so PyTorch cannot load it either",
          "save the model before calling torch.jit.optimize_for_inference");
  if (call.is({"wait", "Size"})) return call[0];
  if (call.is({"print", "warn", "set_grad_enabled"})) return Datum();
  if (call.is({"has_torch_function", "is_autocast_enabled", "is_autocast_cpu_enabled",
               "_get_tracing_state"})) {
    return Arg(false);
  }
  if (call.name == "is_scripting") return Arg(true);
  // With gradients, torch.nn's attention layers take their plain path and not a fused kernel.
  if (call.is({"is_grad_enabled", "requires_grad"})) return Arg(machine.in_torch_nn);
  if (call.name == "device" && call[0].is_string()) return Arg("cpu");
  return std::nullopt;
}

Datum dispatch(const Invocation& call) {
  if (call.op.starts_with("profiler::")) return {};
  if (std::optional<Datum> result = call_on_packed_weights(call)) return *result;
  if (call.op.starts_with("aten::") || call.op.starts_with("prim::")) {
    for (const auto family : {call_generic, call_on_text, call_on_numbers, call_on_list,
                              call_on_dict, call_about_tensor, call_fused}) {
      if (std::optional<Datum> result = family(call)) return *result;
    }
  }
  return call_operator(call);
}

}  // namespace

const Datum& Invocation::operator[](size_t position) const {
  require(position < arguments.size(), "an argument is missing");
  return arguments[position];
}

Datum Invocation::optional(size_t position, std::string_view keyword) const {
  if (position < arguments.size()) return arguments[position];
  const auto found = std::ranges::find(keywords, keyword, &Keywords::value_type::first);
  return found == keywords.end() ? Datum() : found->second;
}

bool Invocation::is(std::initializer_list<std::string_view> names) const {
  return std::ranges::find(names, name) != names.end();
}

NamedArgs Invocation::to_args() const {
  NamedArgs converted;
  for (const Datum& argument : arguments) converted.emplace_back("", machine.to_arg(argument));
  for (const auto& [key, argument] : keywords)
    converted.emplace_back(key, machine.to_arg(argument));
  return converted;
}

Datum Invocation::with(size_t position, const Datum& argument) const {
  Data positional = arguments;
  Keywords named = keywords;
  (position < size() ? positional[position] : named[position - size()].second) = argument;
  return call_builtin(machine, op, positional, named);
}

std::optional<Datum> Invocation::by_cases_of(Datum::Kind kind) const {
  for (size_t i = 0; i < size() + keywords.size(); ++i) {
    const Datum& argument = i < size() ? arguments[i] : keywords[i - size()].second;
    if (!argument.is(kind)) continue;
    return by_cases(machine, argument, [&](const Datum& one) { return with(i, one); });
  }
  return std::nullopt;
}

Datum call_builtin(Machine& machine, const std::string& op, const Data& arguments,
                   const Keywords& keywords) {
  const Invocation call{machine, op, std::string_view(op).substr(op.find("::") + 2), arguments,
                        keywords};
  try {
    if (std::optional<Datum> result = call.by_cases_of(Datum::Kind::Either)) return *result;
    for (const Datum& argument : arguments) argument.check_usable();
    return dispatch(call);
  } catch (const Declined& declined) {
    machine.refuse(declined, op);
    throw AlreadyRefused();
  }
}

Arg is_none(Machine& machine, const Datum& datum) {
  if (!datum.is(Datum::Kind::Maybe)) return datum.is_none();
  return machine.compute("not_", {machine.truth(datum.items()[0])});
}

Arg equals(Machine& machine, const Datum& a, const Datum& b) {
  const Machine::Descent descent(machine);
  a.check_usable();
  b.check_usable();
  if (a.is_none() || b.is_none()) return is_same_object(machine, a, b);
  if (a.is_string() && b.is_string()) return a.known_text() == b.known_text();
  if (a.is_tensor() || b.is_tensor()) {
    return machine.truth(machine.call("aten::eq", {{"", a.arg()}, {"", b.arg()}}));
  }
  if (!is_sequence(machine, a)) return machine.compute("eq", {a.arg(), b.arg()});
  const Data left = machine.items(a);
  const Data right = machine.items(b);
  if (left.size() != right.size()) return false;
  Arg all = true;
  for (size_t i = 0; i < left.size(); ++i) {
    all = machine.compute("and_", {all, equals(machine, left[i], right[i])});
  }
  return all;
}

}  // namespace opcast::script
