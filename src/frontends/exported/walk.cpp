#include "frontends/exported/walk.h"

#include <algorithm>
#include <array>

#include "aten/scalars.h"

namespace opcast {
namespace {

constexpr std::string_view kPython = "python::";

// Autocast runs these in the half type. The other ops that it touches, it runs in float32.
bool autocasts_down(std::string_view name) {
  constexpr std::array<std::string_view, 18> kNames = {"linear",
                                                       "matmul",
                                                       "mm",
                                                       "mv",
                                                       "bmm",
                                                       "addmm",
                                                       "addmv",
                                                       "addr",
                                                       "addbmm",
                                                       "baddbmm",
                                                       "einsum",
                                                       "prelu",
                                                       "scaled_dot_product_attention",
                                                       "_convolution",
                                                       "linalg_vecdot",
                                                       "linalg_multi_dot",
                                                       "lstm_cell",
                                                       "gru_cell"};
  name.remove_prefix(name.find("::") + 2);
  return name.starts_with("conv") || std::ranges::find(kNames, name) != kNames.end();
}

// Capture leaves out autocast's casts, but the type that it recorded for the result shows them.
Arg autocast(Lowering& lowering, const Arg& argument, DType dtype) {
  if (argument.is_list()) {
    Args items;
    for (const Arg& item : argument.items()) items.push_back(autocast(lowering, item, dtype));
    return items;
  }
  if (!argument.is(Arg::Kind::Handle)) return argument;
  const Value value = lowering.memory().read(argument.handle());
  const bool is_eligible =
      is_float(value.dtype()) && value.dtype() != DType::F64 && value.dtype() != dtype;
  return is_eligible ? lowering.to_handles(cast(value, dtype)) : argument;
}

}  // namespace

ExportedWalk::ExportedWalk(Lowering& lowering, bool autocast, int depth)
    : lowering_(lowering), autocast_(autocast), depth_(depth) {
  constexpr int kDeepest = 64;
  require(depth <= kDeepest, "its graphs are nested too deeply");
}

Arg ExportedWalk::evaluate(const ExportedArgument& argument) const {
  using Kind = ExportedArgument::Kind;
  switch (argument.kind) {
    case Kind::None:
      return {};
    case Kind::Bool:
      return argument.integer != 0;
    case Kind::Int:
      return argument.integer;
    case Kind::Float:
      return argument.real;
    case Kind::Complex:
      return Arg::complex(argument.real, argument.imaginary);
    case Kind::String:
      return argument.text;
    case Kind::DType:
      return argument.dtype;
    case Kind::Name: {
      const auto found = names_.find(argument.text);
      if (found == names_.end())
        throw FormatError(
            cat("the graph uses ", printable(argument.text), " before it is defined"));
      return found->second;
    }
    case Kind::List: {
      Args items;
      for (const ExportedArgument& item : argument.items) items.push_back(evaluate(item));
      return items;
    }
    default:
      decline("opcast has no rule for this op, which takes a graph");
  }
}

void ExportedWalk::bind(const ExportedValue& value, const Arg& result) {
  if (!value.name.empty()) names_.insert_or_assign(value.name, result);
  if (value.kind != ExportedValue::Kind::List) return;
  require(result.items().size() == value.items.size(),
          "it has another number of results than PyTorch recorded");
  for (size_t i = 0; i < value.items.size(); ++i) bind(value.items[i], result.items()[i]);
}

const Schema& ExportedWalk::schema_of(const ExportedCall& call) {
  if (const Schema* known = find_schema(call.op)) return *known;
  if (!call.schema.empty()) return lowering_.adopt(parse_schema(call.schema));
  const size_t dot = call.op.find('.');
  Schema schema = {call.op.substr(0, dot), dot == std::string::npos ? "" : call.op.substr(dot + 1)};
  for (const auto& argument : call.arguments) schema.parameters.push_back({.name = argument.first});
  // Only an in-place op has such a name, and its effect must not be lost.
  if (schema.name.starts_with("aten::") && schema.name.ends_with('_') &&
      !schema.parameters.empty()) {
    schema.parameters.front().is_written = true;
  }
  return lowering_.adopt(std::move(schema));
}

Arg ExportedWalk::call_operator(const ExportedCall& call) {
  const Schema& schema = schema_of(call);
  NamedArgs named;
  named.reserve(call.arguments.size());
  for (const auto& [name, argument] : call.arguments) named.emplace_back(name, evaluate(argument));
  Args arguments = bind_arguments(schema, named);
  if (autocast_ && !call.results.empty() && call.results[0].kind == ExportedValue::Kind::Tensor &&
      std::ranges::none_of(schema.parameters, &Parameter::may_alias)) {
    const DType dtype = call.results[0].type.dtype;
    if (dtype == DType::F32 || (is_half(dtype) && autocasts_down(schema.name))) {
      arguments = autocast(lowering_, arguments, dtype).items();
    }
  }
  return lowering_.call(schema, arguments, call.origin, &call.results);
}

Arg ExportedWalk::dispatch(const ExportedCall& call) {
  const bool is_python = call.op.starts_with(kPython);
  if (!is_python && !call.op.starts_with("higher_order::")) return call_operator(call);
  auto origin = std::make_shared<Origin>(call.origin);
  origin->op = call.op;
  lowering_.builder().set_origin(origin);
  if (is_python) {
    Args operands;
    for (const auto& argument : call.arguments) operands.push_back(evaluate(argument.second));
    return scalar_operation(lowering_.builder(), std::string_view(call.op).substr(kPython.size()),
                            operands);
  }
  const Args results = call_higher_order(call);
  const bool is_single =
      call.results.size() == 1 && call.results[0].kind != ExportedValue::Kind::List;
  return is_single && results.size() == 1 ? results.front() : Arg(results);
}

Args ExportedWalk::run(const ExportedGraph& graph, const Args& inputs) {
  require(inputs.size() == graph.inputs.size(), "its graph takes another number of inputs");
  names_.reserve(inputs.size() + graph.calls.size());
  for (size_t i = 0; i < inputs.size(); ++i) bind(graph.inputs[i], inputs[i]);
  Builder& b = lowering_.builder();
  const auto bind_results = [&](const ExportedCall& call, const Arg& result) {
    if (call.results.size() == 1) return bind(call.results.front(), result);
    if (call.results.empty()) return;
    bind({.kind = ExportedValue::Kind::List, .items = call.results}, result);
  };
  for (const ExportedCall& call : graph.calls) {
    const size_t refusals = b.diagnostics().refusals.size();
    try {
      bind_results(call, dispatch(call));
    } catch (const Declined& problem) {
      auto origin = std::make_shared<Origin>(call.origin);
      origin->op = call.op;
      if (b.diagnostics().refusals.size() == refusals)
        b.diagnostics().refuse({origin, "", problem.what(), problem.advice()});
      // Stand-ins for its results let the walk find the other refusals.
      const Schema stand_in = {call.op};
      bind_results(call, lowering_.to_handles(
                             emit_opaque_call(Call(b, stand_in, {}), call.results, "", "").result));
    }
  }
  Args outputs;
  for (const ExportedArgument& output : graph.outputs) outputs.push_back(evaluate(output));
  return outputs;
}

}  // namespace opcast
