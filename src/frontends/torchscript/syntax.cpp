#include "frontends/torchscript/syntax.h"

#include <span>

#include "support/text.h"

namespace opcast::script {

std::string dotted_name(const Expression& expression) {
  if (expression.kind == Expression::Kind::Name) return expression.text;
  if (expression.kind != Expression::Kind::Attribute) return {};
  const std::string owner = dotted_name(expression.operands[0]);
  return owner.empty() ? owner : owner + "." + expression.text;
}

std::string type_head(const Expression& type) {
  return dotted_name(type.kind == Expression::Kind::Subscript ? type.operands[0] : type);
}

std::string type_text(const Expression& type) {
  if (type.kind != Expression::Kind::Subscript) return dotted_name(type);
  std::vector<std::string> arguments;
  for (const Expression& argument : std::span(type.operands).subspan(1)) {
    arguments.push_back(type_text(argument));
  }
  return cat(type_head(type), "[", join(arguments, ", "), "]");
}

const Variable* Class::field(std::string_view field_name) const {
  for (const Variable& candidate : fields) {
    if (candidate.name == field_name) return &candidate;
  }
  return nullptr;
}

const Function* Class::method(std::string_view method_name) const {
  const auto found = methods.find(method_name);
  return found == methods.end() ? nullptr : &found->second;
}

}  // namespace opcast::script
