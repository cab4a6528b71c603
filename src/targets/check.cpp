#include "targets/check.h"

#include <algorithm>

#include "targets/onnx_schema.h"

namespace opcast {
namespace {

using Reason = std::optional<std::string>;

const Target::OpLimits* find_limits(Op op, const Target& target) {
  const auto found = target.ops.find(op);
  return found == target.ops.end() ? nullptr : &found->second;
}

Reason form_against_schema(const OnnxNode& node, const OnnxSchema& schema) {
  for (size_t index = 0; index < std::max(node.inputs.size(), schema.inputs.size()); ++index) {
    const OnnxSchema::Parameter* parameter = schema.input(index);
    const bool given = index < node.inputs.size() && node.inputs[index];
    if (parameter == nullptr) return cat("takes at most ", schema.inputs.size(), " operands");
    if (!given && !parameter->optional && !parameter->variadic) {
      return cat("needs the operand '", parameter->name, "'");
    }
  }
  if (!node.outputs.empty() && schema.output(node.outputs.size() - 1) == nullptr) {
    return cat("has no output number ", node.outputs.size());
  }
  for (const auto& [name, value] : node.attributes) {
    if (schema.attribute(name) == nullptr) return cat("has no attribute '", name, "'");
  }
  for (const OnnxSchema::AttributeRule& rule : schema.attributes) {
    const bool is_region = rule.name == "body" || rule.name.ends_with("_branch");
    if (rule.required && !is_region && !node.attributes.has(rule.name)) {
      return cat("needs the attribute '", rule.name, "'");
    }
  }
  return std::nullopt;
}

template <typename Range, typename Item>
bool includes(const Range& items, const Item& item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

Reason form_against_limits(const OnnxNode& node, const OnnxSchema& schema,
                           const Target::OpLimits& limits) {
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const std::string_view name = schema.input(index)->name;
    const OnnxNode::Input& input = node.inputs[index];
    if (input && input.constant() == nullptr && includes(limits.constant_operands, name)) {
      return cat("needs a constant '", name, "'");
    }
  }
  for (const auto& [name, allowed] : limits.attribute_values) {
    for (const std::string& text : attribute_texts(node, schema, name)) {
      if (!includes(allowed, text)) return cat("does not take ", name, "=", text);
    }
  }
  if (!limits.ranks.empty() && !node.inputs.empty() && node.inputs[0] &&
      !includes(limits.ranks, node.inputs[0].rank())) {
    return cat("takes only ranks ", limits.ranks);
  }
  if (limits.most_inputs && std::ssize(node.inputs) > *limits.most_inputs) {
    return cat("takes at most ", *limits.most_inputs, " operands");
  }
  if (limits.most_outputs && std::ssize(node.outputs) > *limits.most_outputs) {
    return cat("has no output number ", node.outputs.size());
  }
  return std::nullopt;
}

Reason shapes_against_target(const OnnxNode& node, const Target& target) {
  for (const Value output : node.outputs) {
    if (!output) continue;
    if (target.highest_rank && output.rank() > *target.highest_rank) {
      return cat("would give ", output.rank(), " axes, and the limit is ", *target.highest_rank);
    }
    if (target.static_shapes && !is_static(output.shape())) {
      return cat("would give the shape ", output.shape(), ", and only static shapes are allowed");
    }
  }
  return std::nullopt;
}

// Checks that each parameter takes its dtype, and that a type variable stands for one dtype.
class TypeBindings {
 public:
  Reason bind(const OnnxSchema::Parameter& parameter, DType dtype, Type::Kind kind, bool mixed) {
    if (!parameter.dtypes.at(static_cast<size_t>(kind)).has(dtype)) {
      const char* wrapper = kind == Type::Kind::Tensor     ? ""
                            : kind == Type::Kind::Sequence ? "a sequence of "
                                                           : "an optional ";
      return cat("does not take ", wrapper, dtype, " for '", parameter.name, "'");
    }
    if (mixed || kind != Type::Kind::Tensor) return std::nullopt;
    for (const auto& [variable, earlier] : bound_) {
      if (variable != parameter.type_variable) continue;
      return earlier == dtype ? Reason() : cat("cannot mix ", earlier, " and ", dtype);
    }
    bound_.emplace_back(parameter.type_variable, dtype);
    return std::nullopt;
  }

 private:
  std::vector<std::pair<std::string_view, DType>> bound_;
};

Reason dtypes_against_schema(const OnnxNode& node, const OnnxSchema& schema) {
  const bool mixed = node.op == Op::If || node.op == Op::Loop;
  TypeBindings bindings;
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const OnnxNode::Input& input = node.inputs[index];
    if (!input) continue;
    const Type::Kind kind = input.literal ? Type::Kind::Tensor : input.value.type().kind;
    if (Reason reason = bindings.bind(*schema.input(index), input.dtype(), kind, mixed)) {
      return reason;
    }
  }
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    if (!node.outputs[index]) continue;
    const Type& type = node.outputs[index].type();
    if (Reason reason = bindings.bind(*schema.output(index), type.dtype, type.kind, mixed)) {
      return reason;
    }
  }
  return std::nullopt;
}

Reason dtypes_against_target(const OnnxNode& node, const Target& target, int opset) {
  const DTypeSet kernels = kernel_dtypes(node.op, target, opset);
  if (node.op == Op::Cast) {
    const DType from = node.inputs.at(0).dtype();
    const DType to = node.outputs.at(0).dtype();
    const auto crosses_boundary = [&](DType outer, DType inner) {
      return target.boundary_dtypes.has(outer) && is_float(inner) && kernels.has(inner);
    };
    // Shape operands and index results are int64 even where the target computes in int32.
    const DTypeSet castable = target.int32 ? kernels | DTypeSet{DType::I64} : kernels;
    if (castable.has(from) && castable.has(to)) return std::nullopt;
    if (crosses_boundary(from, to) || crosses_boundary(to, from)) return std::nullopt;
    return cat("does not convert ", from, " to ", to);
  }
  const DType dtype =
      has_trait(node.op, kTypedByResult) ? node.outputs.at(0).dtype() : node.inputs.at(0).dtype();
  if (!kernels.has(dtype)) return cat("does not run on ", dtype);
  for (size_t index = 0; target.int32 && index < node.inputs.size(); ++index) {
    const OnnxSchema::Parameter& parameter = *find_onnx_schema(node.op, opset)->input(index);
    if (node.inputs[index] && node.inputs[index].dtype() == DType::I64 &&
        parameter.dtypes[0].has(DType::I32)) {
      return cat("takes int32 for '", parameter.name, "'");
    }
  }
  return std::nullopt;
}

}  // namespace

Strings attribute_texts(const OnnxNode& node, const OnnxSchema& schema, const std::string& name) {
  const Attribute* value = node.attributes.find(name);
  if (value == nullptr) {
    const OnnxSchema::AttributeRule* rule = schema.attribute(name);
    if (rule == nullptr || rule->default_text.empty()) return {};
    return {std::string(rule->default_text)};
  }
  Strings texts;
  switch (value->kind()) {
    case Attribute::Kind::Int:
      return {to_string(value->as_int())};
    case Attribute::Kind::Float:
      return {to_string(value->as_float())};
    case Attribute::Kind::DType:
      return {to_string(value->as_dtype())};
    case Attribute::Kind::String:
      return {value->as_string()};
    case Attribute::Kind::Strings:
      return value->as_strings();
    case Attribute::Kind::Ints:
      for (const int64_t element : value->as_ints()) texts.push_back(to_string(element));
      return texts;
    default:
      return texts;
  }
}

bool is_fence(Value x) {
  const Node* node = x->producer;
  return node != nullptr && (node->op == Op::Max || node->op == Op::Or) &&
         node->inputs.size() == 2 && node->input(0) == node->input(1);
}

Avoided find_avoided(const OnnxNode& node, const Target& target, int opset) {
  Avoided worst;
  const auto try_each = [&](const std::vector<Condition>& conditions) {
    for (const Condition& condition : conditions) {
      const Condition::Match match = condition.match(node, opset);
      if (match > worst.match) worst = {match, &condition};
    }
  };
  try_each(target.avoided);
  if (const Target::OpLimits* limits = find_limits(node.op, target)) try_each(limits->avoided);
  return worst;
}

const Tensor* OnnxNode::Input::constant() const {
  if (literal) return &*literal;
  return value ? value.constant() : nullptr;
}

OnnxNode::OnnxNode(const Node& node)
    : op(node.op), outputs(node.outputs), attributes(node.attributes) {
  inputs.reserve(node.inputs.size());
  for (const Value input : node.inputs) inputs.push_back({input});
}

DType principal_dtype(const Node& node) {
  if (!has_trait(node.op, kTypedByResult) && node.input(0)) return node.input(0).dtype();
  return node.outputs.empty() ? DType::F32 : node.output().dtype();
}

const Target::Kernels* find_kernels(Op op, const Target& target, int opset) {
  const Target::OpLimits* limits = find_limits(op, target);
  if (limits == nullptr) return nullptr;
  for (const Target::Kernels& kernels : limits->kernels) {
    if (kernels.first_opset <= opset && opset <= kernels.last_opset) return &kernels;
  }
  return nullptr;
}

DTypeSet kernel_dtypes(Op op, const Target& target, int opset) {
  const OnnxSchema* schema = find_onnx_schema(op, opset);
  if (schema == nullptr) return {};
  const auto& by_kind =
      (has_trait(op, kTypedByResult) ? schema->outputs : schema->inputs).at(0).dtypes;
  // A dtype that is only for quantised values goes from one of these two to the other.
  const bool quantizes = op == Op::QuantizeLinear || op == Op::DequantizeLinear;
  const DTypeSet usable = quantizes ? target.dtypes | target.quantized_dtypes : target.dtypes;
  DTypeSet dtypes = (by_kind[0] | by_kind[1] | by_kind[2]) & usable;
  if (const Target::OpLimits* limits = find_limits(op, target)) dtypes = dtypes - limits->excluded;
  if (target.int32) dtypes = dtypes - DTypeSet{DType::I64};
  if (!target.lists_kernels) return dtypes;
  const Target::Kernels* kernels = find_kernels(op, target, opset);
  return kernels != nullptr ? dtypes & kernels->dtypes : DTypeSet();
}

std::optional<Violation> find_violation(const OnnxNode& node, const Target& target, int opset) {
  using enum Violation::Kind;
  const auto in_opset = [&](Violation::Kind kind, const std::string& reason) {
    return Violation{kind, cat(node.op, " in opset ", opset, " ", reason)};
  };
  const auto on_target = [&](Violation::Kind kind, const std::string& reason) {
    return Violation{kind, cat(node.op, " on the target ", target.name, " ", reason)};
  };

  // A constant is written as an initializer, which may have any dtype in any opset.
  if (node.op == Op::Constant) return std::nullopt;
  const OnnxSchema* schema = find_onnx_schema(node.op, opset);
  if (schema == nullptr) {
    const std::optional<int> first = next_opset_with(node.op, opset);
    return Violation{Missing, cat("opset ", opset, " has no ", node.op,
                                  first ? cat(" (it arrives in opset ", *first, ")") : "")};
  }
  if (kernel_dtypes(node.op, target, opset).empty()) {
    return Violation{Missing,
                     cat("the target ", target.name, " has no ", node.op, " at opset ", opset)};
  }
  if (Reason reason = form_against_schema(node, *schema)) return in_opset(Form, *reason);
  if (const Target::OpLimits* limits = find_limits(node.op, target)) {
    if (Reason reason = form_against_limits(node, *schema, *limits))
      return on_target(Form, *reason);
  }
  if (Reason reason = shapes_against_target(node, target)) return on_target(Form, *reason);
  if (Reason reason = dtypes_against_schema(node, *schema)) return in_opset(Dtype, *reason);
  if (Reason reason = dtypes_against_target(node, target, opset)) return on_target(Dtype, *reason);
  return std::nullopt;
}

}  // namespace opcast
