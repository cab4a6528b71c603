// Arithmetic on ints, floats and bools.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "aten/promotion.h"
#include "builder/ops.h"
#include "frontends/torchscript/builtins.h"

namespace opcast::script {
namespace {

struct Renaming {
  std::string_view script, python;
};

constexpr auto kOperators = std::to_array<Renaming>({
    {"add", "add"},
    {"sub", "sub"},
    {"mul", "mul"},
    {"div", "truediv"},
    {"floordiv", "floordiv"},
    {"remainder", "mod"},
    {"neg", "neg"},
    {"abs", "abs"},
    {"eq", "eq"},
    {"ne", "ne"},
    {"lt", "lt"},
    {"le", "le"},
    {"gt", "gt"},
    {"ge", "ge"},
    {"__and__", "and_"},
    {"__or__", "or_"},
    {"__xor__", "xor"},
    {"__not__", "not_"},
    {"min", "min"},
    {"max", "max"},
    {"__lshift__", "lshift"},
    {"floor", "floor"},
    {"ceil", "ceil"},
    {"__rshift__", "rshift"},
    {"sqrt", "sqrt"},
    {"int", "int"},
    {"float", "float"},
});

struct MathFunction {
  std::string_view name;
  double (*apply)(double);
};

constexpr auto kMath = std::to_array<MathFunction>({
    {"exp", std::exp},     {"expm1", std::expm1},     {"log", std::log},
    {"log10", std::log10}, {"log1p", std::log1p},     {"sin", std::sin},
    {"cos", std::cos},     {"tan", std::tan},         {"asin", std::asin},
    {"acos", std::acos},   {"atan", std::atan},       {"sinh", std::sinh},
    {"cosh", std::cosh},   {"tanh", std::tanh},       {"asinh", std::asinh},
    {"acosh", std::acosh}, {"atanh", std::atanh},     {"erf", std::erf},
    {"erfc", std::erfc},   {"round", std::nearbyint}, {"lgamma", std::lgamma},
});

// By the tensor op of the same name.
Arg through_tensors(const Invocation& call, std::string_view name, DType dtype = DType::F64) {
  Machine& machine = call.machine;
  NamedArgs operands;
  for (const Datum& argument : call.arguments) {
    const Value operand = to_tensor(machine.builder, argument.arg(), dtype);
    operands.emplace_back("", machine.tensor(operand).arg());
  }
  return Arg::scalar_from(machine.read(machine.call(cat("aten::", name), operands)));
}

Arg math_function(const Invocation& call, const MathFunction& function) {
  const Arg& x = call[0].arg();
  if (call.size() == 1) {
    return x.is_constant_number() ? Arg(function.apply(x.number()))
                                  : through_tensors(call, function.name);
  }
  require(function.name == "log", "too many arguments");
  Machine& machine = call.machine;
  return machine.compute("truediv",
                         {machine.compute("log", {x}), machine.compute("log", {call[1].arg()})});
}

Dim range_length(const Invocation& call) {
  const Dim distance = call[1].arg().dim() - call[0].arg().dim();
  const Dim step = call[2].arg().dim();
  if (step == 0) call.machine.raise("range() arg 3 must not be zero");
  return max(-floor_div(-distance, step), 0);
}

}  // namespace

std::optional<Datum> call_on_numbers(const Invocation& call) {
  if (call.size() == 0 || !std::ranges::all_of(call.arguments, &Datum::is_number)) {
    return std::nullopt;
  }
  Machine& machine = call.machine;
  Args operands;
  for (const Datum& argument : call.arguments) operands.push_back(argument.arg());
  if (const auto* found = std::ranges::find(kOperators, call.name, &Renaming::script);
      found != kOperators.end()) {
    if (call.is({"div", "floordiv", "remainder"}) && call[1].arg().is_constant_number() &&
        call[1].arg().number() == 0) {
      if (call.name == "div") return through_tensors(call, "div");
      if (call[1].is(Arg::Kind::Int)) machine.raise("division by zero");
    }
    return machine.compute(found->python, operands);
  }
  if (const auto* found = std::ranges::find(kMath, call.name, &MathFunction::name);
      found != kMath.end()) {
    return math_function(call, *found);
  }
  if (call.name == "bool") return machine.truth(call[0]);
  if (call.name == "__range_length") return Arg(range_length(call));
  if (call.name == "__derive_index") {
    return Arg(call[1].arg().dim() + call[0].arg().dim() * call[2].arg().dim());
  }
  // Unlike Python's, TorchScript's power of two ints is a float.
  if (call.name == "pow") {
    return machine.compute("pow", {machine.compute("float", {operands[0]}), call[1].arg()});
  }
  if (call.name == "fabs") return machine.compute("abs", {machine.compute("float", operands)});
  if (call.is({"degrees", "radians"})) {
    const double radian = 180 / std::numbers::pi;
    return machine.compute(call.name == "degrees" ? "mul" : "truediv", {operands[0], radian});
  }
  if (call.name == "gcd") return through_tensors(call, "gcd", DType::I64);
  if (call.name == "factorial") {
    const int64_t last = operands[0].integer();
    require(last >= 0 && last <= 20, "the factorial does not fit in an int64");
    return Arg(product(to_dims(axis_range(1, last + 1))));
  }
  if (call.name == "divmod") {
    return Datum::tuple({machine.compute("floordiv", operands), machine.compute("mod", operands)});
  }
  if (call.name == "isnan") return machine.compute("ne", {operands[0], operands[0]});
  if (call.is({"isinf", "isfinite"})) {
    const Arg magnitude = machine.compute("abs", operands);
    return machine.compute(call.name == "isinf" ? "eq" : "lt",
                           {magnitude, std::numeric_limits<double>::infinity()});
  }
  if (call.is({"fmod", "atan2", "copysign"})) return through_tensors(call, call.name);
  return std::nullopt;
}

}  // namespace opcast::script
