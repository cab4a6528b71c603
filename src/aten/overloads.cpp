// Fitting arguments to a schema, and choosing the overload that they fit.
#include <algorithm>

#include "aten/schema.h"

namespace opcast {
namespace {

using Kind = Arg::Kind;

// The cost of passing an argument; the overload with the lowest sum wins.
constexpr int kExact = 0;
constexpr int kWidened = 1;
constexpr int kConverted = 10;
constexpr int kImpossible = 1 << 20;

bool is_runtime_bool(const Arg& arg) {
  return arg.is(Kind::RuntimeScalar) && arg.tensor().dtype() == DType::Bool;
}

int item_cost(const std::string& type, const Arg& arg) {
  const bool is_bool = arg.is(Kind::Bool) || is_runtime_bool(arg);
  if (type == "Tensor")
    return arg.is_tensor() ? kExact : arg.is_scalar() ? kConverted : kImpossible;
  if (type == "Any" || type == "t") return kConverted;
  if (arg.is_tensor())
    return type == "Scalar" || type == "int" || type == "float" ? 2 * kConverted : kImpossible;
  if (type == "Scalar") return arg.is_scalar() ? kWidened : kImpossible;
  if (type == "bool") return is_bool ? kExact : arg.is(Kind::Int) ? kConverted : kImpossible;
  if (type == "int")
    return arg.is(Kind::Int) ? kExact : is_bool || arg.is(Kind::DType) ? kConverted : kImpossible;
  if (type == "float") {
    if (is_bool || !arg.is_scalar() || arg.is(Kind::Complex)) return kImpossible;
    return arg.is(Kind::Int) ? 2 * kWidened : kExact;
  }
  if (type == "complex") return arg.is(Kind::Complex) ? kExact : kImpossible;
  if (type == "str" || type == "Device") return arg.is(Kind::String) ? kExact : kImpossible;
  // TorchScript writes these as c10's integers.
  if (type == "ScalarType")
    return arg.is(Kind::DType) ? kExact : arg.is(Kind::Int) ? kWidened : kImpossible;
  if (type == "Layout" || type == "MemoryFormat" || type == "QScheme") {
    return arg.is(Kind::String) || arg.is(Kind::Int) ? kWidened : kImpossible;
  }
  // A native class, such as a packed weight, is passed as the list of its parts.
  return type.starts_with("__torch__") && arg.is_list() ? kExact : kImpossible;
}

int cost(const Parameter& parameter, const Arg& arg) {
  if (arg.is_none())
    return parameter.is_optional        ? kExact
           : parameter.type == "Tensor" ? 4 * kConverted
                                        : kImpossible;
  if (!parameter.is_list) return item_cost(parameter.type, arg);
  if (!arg.is_list()) {
    return parameter.list_size > 0 ? item_cost(parameter.type, arg) + 2 * kWidened : kImpossible;
  }
  int worst = kExact;
  for (const Arg& item : arg.items()) {
    if (!item.is_none() || parameter.type != "Tensor")
      worst = std::max(worst, item_cost(parameter.type, item));
  }
  return worst;
}

// The argument for each parameter, null where the default applies. Says what is wrong, if anything.
const char* assign(const Schema& schema, const NamedArgs& arguments,
                   std::vector<const Arg*>& slots) {
  const std::vector<Parameter>& parameters = schema.parameters;
  slots.assign(parameters.size(), nullptr);
  size_t position = 0;
  for (const auto& [name, arg] : arguments) {
    const size_t slot =
        name.empty() ? position++
                     : static_cast<size_t>(std::ranges::find(parameters, name, &Parameter::name) -
                                           parameters.begin());
    if (slot >= slots.size()) return "it has an argument that its schema does not";
    if (slots[slot] != nullptr) return "it has one argument twice";
    slots[slot] = &arg;
  }
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i] == nullptr && !parameters[i].default_value) return "an argument is missing";
  }
  return nullptr;
}

bool involves_tensors(const Schema& schema) {
  const auto is_tensor = [](const Parameter& parameter) { return parameter.type == "Tensor"; };
  return std::ranges::any_of(schema.parameters, is_tensor) ||
         std::ranges::any_of(schema.results, is_tensor);
}

}  // namespace

Args bind_arguments(const Schema& schema, const NamedArgs& arguments) {
  std::vector<const Arg*> slots;
  if (const char* problem = assign(schema, arguments, slots)) decline(problem);
  Args bound;
  bound.reserve(slots.size());
  for (size_t i = 0; i < slots.size(); ++i) {
    const Parameter& parameter = schema.parameters[i];
    Arg arg = slots[i] != nullptr ? *slots[i] : parameter.default_value.value_or(Arg());
    if (parameter.list_size > 0 && arg.is_scalar())
      arg = Args(static_cast<size_t>(parameter.list_size), arg);
    if (parameter.type == "ScalarType" && arg.is(Kind::Int)) arg = arg.dtype();
    bound.push_back(std::move(arg));
  }
  return bound;
}

const Schema* resolve_overload(std::string_view name, const NamedArgs& arguments) {
  const Schema* best = nullptr;
  int lowest = kImpossible;
  std::vector<const Arg*> slots;
  for (const Schema& schema : overloads_of(name)) {
    if (!involves_tensors(schema) || assign(schema, arguments, slots) != nullptr) continue;
    int total = 0;
    for (size_t i = 0; i < slots.size(); ++i) {
      if (slots[i] == nullptr) continue;
      const Parameter& parameter = schema.parameters[i];
      total += cost(parameter, *slots[i]);
      const bool is_positional = i < arguments.size() && arguments[i].first.empty();
      if (is_positional && parameter.is_keyword_only)
        total += parameter.is_written ? kImpossible : 3 * kWidened;
    }
    if (total < lowest) {
      lowest = total;
      best = &schema;
    }
  }
  return best;
}

}  // namespace opcast
