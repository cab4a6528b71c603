#include "frontends/onnx/check_node.h"

#include <algorithm>
#include <map>

#include "targets/onnx_schema.h"

namespace opcast::onnx {
namespace {

void check_operands(const Call& c, const OnnxSchema& schema) {
  std::map<std::string_view, DType> chosen;  // by type variable
  for (size_t index = 0; index < std::max(c.inputs.size(), schema.inputs.size()); ++index) {
    const OnnxSchema::Parameter* parameter = schema.input(index);
    if (parameter == nullptr)
      throw IllTyped(cat("it takes at most ", schema.inputs.size(), " inputs"));
    const Value input = c[index];
    if (!input) {
      if (parameter->optional || (parameter->variadic && index >= c.inputs.size())) continue;
      throw IllTyped(cat("it lacks its input '", parameter->name, "'"));
    }
    if (!parameter->dtypes.at(static_cast<size_t>(input.type().kind)).has(input.dtype())) {
      throw IllTyped(
          cat("in opset ", c.opset, " its input '", parameter->name, "' cannot be ", input.type()));
    }
    // What a Loop carries is the one list whose members may differ.
    if (c.node.op_type == "Loop" || parameter->type_variable.empty()) continue;
    const DType dtype = chosen.emplace(parameter->type_variable, input.dtype()).first->second;
    if (dtype != input.dtype()) {
      throw IllTyped(cat("its input '", parameter->name, "' is ", input.dtype(), ", not ", dtype));
    }
  }
}

void check_attributes(const Call& c, const OnnxSchema& schema) {
  for (const OnnxSchema::AttributeRule& rule : schema.attributes) {
    if (rule.required && !c.bound.contains(std::string(rule.name))) {
      throw IllTyped(cat("it lacks its attribute '", rule.name, "'"));
    }
  }
  for (const auto& [name, bound] : c.bound) {
    if (schema.attribute(name) == nullptr) {
      throw IllTyped(cat("in opset ", c.opset, " it has no attribute '", name, "'"));
    }
  }
}

bool takes_containers(const std::string& op) {
  return op == "Scan" || op.starts_with("Sequence") || op.starts_with("Optional");
}

}  // namespace

void check_node(const Call& c) {
  const std::optional<Op> op = op_from_name(c.node.op_type);
  if (const OnnxSchema* schema = op ? find_onnx_schema(*op, static_cast<int>(c.opset)) : nullptr) {
    check_operands(c, *schema);
    return check_attributes(c, *schema);
  }
  for (const Value input : c.inputs) {
    if (input && input.type().kind != Type::Kind::Tensor && !takes_containers(c.node.op_type)) {
      throw IllTyped(cat("it cannot take ", input.type()));
    }
  }
}

}  // namespace opcast::onnx
