#include "aten/opaque_call.h"

#include <algorithm>

#include "driver/opaque.h"
#include "support/json_text.h"

namespace opcast {
namespace {

using Kind = Arg::Kind;
constexpr const char* kDefaultAdvice =
    "write it with other ops, or leave it to PyTorch with `opcast partition` or opcast.compile";

JsonText encode(Builder& b, const Arg& arg, Values& operands) {
  const auto operand = [&](const char* role) {
    operands.push_back(to_tensor(b, arg));
    return json_object({{role, operands.size() - 1}});
  };
  switch (arg.kind()) {
    case Kind::None:
      return {};
    case Kind::Bool:
      return arg.boolean();
    case Kind::Int:
      return arg.is_constant_number() ? arg.integer() : operand("item");
    case Kind::Float:
      return json_object({{"float", to_string(arg.number())}});
    case Kind::Complex:
      return json_object(
          {{"complex", json_array({to_string(arg.number()), to_string(arg.imaginary())})}});
    case Kind::String:
      return arg.string();
    case Kind::DType:
      return json_object({{"dtype", to_string(arg.dtype())}});
    case Kind::RuntimeScalar:
      return operand("item");
    case Kind::List:
      return json_array_of(arg.items(), [&](const Arg& item) { return encode(b, item, operands); });
    default:
      return operand("operand");
  }
}

std::optional<Attribute> as_attribute(const Arg& arg) {
  if (arg.is(Kind::Float)) return arg.number();
  if (arg.is_constant_number()) return arg.integer();
  if (arg.is(Kind::String)) return arg.string();
  if (arg.is(Kind::DType)) return onnx_code(arg.dtype());
  if (!arg.is_list()) return std::nullopt;
  const Args& items = arg.items();
  if (std::ranges::all_of(items, &Arg::is_constant_number)) {
    const bool has_float =
        std::ranges::any_of(items, [](const Arg& item) { return item.is(Kind::Float); });
    return has_float ? Attribute(arg.numbers()) : Attribute(arg.ints());
  }
  Strings strings;
  for (const Arg& item : items) {
    if (!item.is(Kind::String)) return std::nullopt;
    strings.push_back(item.string());
  }
  return strings;
}

// A size stays only if the operands or the model's inputs define all its symbols.
Dims own_sizes(Builder& b, Dims shape, const Values& operands) {
  const auto is_defined = [&](const Dim& symbol) {
    const auto has_it = [&](Value value) {
      return std::ranges::find(value.shape(), symbol) != value.shape().end();
    };
    return std::ranges::any_of(operands, has_it) ||
           std::ranges::any_of(b.graph().body.parameters, has_it);
  };
  for (Dim& dim : shape) {
    if (!std::ranges::all_of(dim.symbols(), is_defined)) dim = b.graph().new_symbol();
  }
  return shape;
}

void collect_types(Builder& b, const ExportedValue& value, const Values& operands, Types& types) {
  switch (value.kind) {
    case ExportedValue::Kind::Tensor:
      types.push_back({value.type.dtype, own_sizes(b, value.type.shape, operands)});
      break;
    case ExportedValue::Kind::Int:
      types.push_back({DType::I64, {}});
      break;
    case ExportedValue::Kind::Float:
      types.push_back({DType::F64, {}});
      break;
    case ExportedValue::Kind::Bool:
      types.push_back({DType::Bool, {}});
      break;
    default:
      for (const ExportedValue& item : value.items) collect_types(b, item, operands, types);
  }
}

Arg take_result(const ExportedValue& value, Values::const_iterator& output) {
  if (value.kind == ExportedValue::Kind::None) return {};
  if (value.kind == ExportedValue::Kind::Tensor) return *output++;
  if (value.kind != ExportedValue::Kind::List) return Arg::scalar_from(*output++);
  Args items;
  for (const ExportedValue& item : value.items) items.push_back(take_result(item, output));
  return items;
}

ExportedValue describe(const Arg& arg) {
  ExportedValue value;
  if (arg.is_list()) {
    value.kind = ExportedValue::Kind::List;
    for (const Arg& item : arg.items()) value.items.push_back(describe(item));
  } else if (arg.is(Kind::Tensor)) {
    value.kind = ExportedValue::Kind::Tensor;
    value.type = arg.tensor().type();
  } else if (arg.is_scalar()) {
    const DType dtype = result_type({arg});
    value.kind = dtype == DType::Bool ? ExportedValue::Kind::Bool
                 : is_integer(dtype)  ? ExportedValue::Kind::Int
                                      : ExportedValue::Kind::Float;
  }
  return value;
}

}  // namespace

OpaqueResult emit_opaque_call(const Call& call, const std::vector<ExportedValue>& results,
                              const std::string& reason, const std::string& advice) {
  Builder& b = call.builder();
  Attributes attributes = {{"op", call.schema().full_name()}};
  Values operands;
  JsonItems arguments;
  Strings parameter_types;
  Ints writes;
  for (size_t i = 0; i < call.schema().parameters.size(); ++i) {
    const Parameter& parameter = call.schema().parameters[i];
    const auto first = static_cast<int64_t>(operands.size());
    arguments.push_back(json_array({parameter.name, encode(b, call.at(i), operands)}));
    parameter_types.push_back(parameter.type);
    for (int64_t j = first; parameter.is_written && j < std::ssize(operands); ++j)
      writes.push_back(j);
    if (const std::optional<Attribute> constant = as_attribute(call.at(i))) {
      attributes.set(
          cat(kOpaqueArgumentPrefix, parameter.name.empty() ? cat("arg", i) : parameter.name),
          *constant);
    }
  }
  attributes.set("arguments", json_array(arguments).text());
  attributes.set("types", parameter_types);
  attributes.set("writes", writes);
  if (!reason.empty()) {
    attributes.set("reason", reason);
    attributes.set("advice", advice.empty() ? kDefaultAdvice : advice);
  }

  Types types;
  for (const ExportedValue& result : results) collect_types(b, result, operands, types);
  for (const int64_t written : writes) types.push_back(operands[written].type());
  const Values outputs =
      types.empty() ? Values() : b.emit_typed(Op::Opaque, operands, attributes, types);

  auto output = outputs.begin();
  Args taken;
  for (const ExportedValue& result : results) taken.push_back(take_result(result, output));
  return {taken.empty()       ? Arg()
          : taken.size() == 1 ? taken.front()
                              : Arg(taken),
          Values(output, outputs.end())};
}

std::vector<ExportedValue> describe_results(const Schema& schema, const Arg& result) {
  if (schema.results.size() > 1) return describe(result).items;
  return {describe(result)};
}

}  // namespace opcast
