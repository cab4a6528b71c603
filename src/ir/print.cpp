#include <algorithm>
#include <cctype>
#include <unordered_set>

#include "ir/text.h"
#include "support/text.h"

namespace opcast {
namespace {

constexpr int64_t kMostElementsShown = 64;

// Never looks like an integer.
std::string float_text(double number) {
  const std::string text = to_string(number);
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

template <typename Items, typename Spell>
std::string listed(const Items& items, Spell spell, std::string_view separator = ",") {
  Strings texts;
  for (const auto& item : items) texts.push_back(spell(item));
  return join(texts, separator);
}

std::string tensor_text(const Tensor& tensor) {
  std::string elements = "...";
  if (tensor.numel() <= kMostElementsShown && tensor.dtype() <= DType::F8E5M2) {
    elements = is_float(tensor.dtype()) ? join(tensor.floats(), ",") : join(tensor.ints(), ",");
  }
  return cat(tensor.dtype(), tensor.shape(), "(", elements, ")");
}

std::string attribute_text(const Attribute& attribute) {
  using Kind = Attribute::Kind;
  switch (attribute.kind()) {
    case Kind::Int:
      return to_string(attribute.as_int());
    case Kind::Float:
      return float_text(attribute.as_float());
    case Kind::DType:
      return to_string(attribute.as_dtype());
    case Kind::String:
      return in_quotes(attribute.as_string());
    case Kind::Ints:
      return to_string(attribute.as_ints());
    case Kind::Floats:
      return cat("floats", attribute.as_floats());
    case Kind::Strings:
      return cat("strings[", listed(attribute.as_strings(), in_quotes), "]");
    case Kind::Dims:
      return printable(cat("dims", attribute.as_dims()));
    case Kind::Tensor:
      return tensor_text(attribute.as_tensor());
  }
  return {};
}

bool is_identifier(const std::string& name) {
  const auto is_word = [](unsigned char letter) { return std::isalnum(letter) || letter == '_'; };
  return !name.empty() && (name[0] < '0' || name[0] > '9') && std::ranges::all_of(name, is_word);
}

class Printer {
 public:
  explicit Printer(const Graph& graph) : labels_(graph.value_count()) {
    text_ = "graph";
    print_region(graph.body, graph.output_names, "");
    text_ += '\n';
  }

  std::string take_text() { return std::move(text_); }

 private:
  std::string define(Value value) {
    const std::string& name = value->name;
    const bool goes_by_name = !value->producer && is_identifier(name) && taken_.insert(name).second;
    labels_.at(value->id) = "%" + (goes_by_name ? name : to_string(next_number_++));
    std::string text = labels_[value->id];
    if (!goes_by_name && !name.empty()) text += " " + in_quotes(name);
    text += ": " + printable(to_string(value.type()));
    if (value.contents() && !value.constant()) text += printable(cat(" is ", *value.contents()));
    return text;
  }

  std::string use(Value value) const {
    if (!value) return "_";
    return labels_.at(value->id).empty() ? "%undefined" : labels_[value->id];
  }

  std::string definitions(const Values& values) {
    return listed(
        values, [&](Value value) { return define(value); }, ", ");
  }

  void print_node(const Node& node, const std::string& indent) {
    const std::string operands = listed(
        node.inputs, [&](Value value) { return use(value); }, ", ");
    text_ += cat(indent, definitions(node.outputs), " = ", node.op, "(", operands, ")");
    if (!node.attributes.empty()) {
      const auto spell = [](const Attributes::Entry& entry) {
        const std::string& name = entry.first;
        return cat(is_identifier(name) ? name : in_quotes(name), "=", attribute_text(entry.second));
      };
      text_ += cat(" {", listed(node.attributes, spell, ", "), "}");
    }
    for (const Region& region : node.regions) {
      text_ += ' ';
      print_region(region, {}, indent);
    }
    text_ += '\n';
  }

  void print_region(const Region& region, const Strings& result_names, const std::string& indent) {
    text_ += cat("(", definitions(region.parameters), ") {\n");
    for (const Node* node : region.nodes) print_node(*node, indent + "  ");
    text_ += indent + "  return";
    for (size_t i = 0; i < region.results.size(); ++i) {
      text_ += cat(i == 0 ? " " : ", ", use(region.results[i]));
      if (i < result_names.size()) text_ += " as " + in_quotes(result_names[i]);
    }
    text_ += cat("\n", indent, "}");
  }

  std::string text_;
  Strings labels_;  // by value id
  std::unordered_set<std::string> taken_;
  int64_t next_number_ = 0;
};

}  // namespace

std::string print_graph(const Graph& graph) { return Printer(graph).take_text(); }

}  // namespace opcast
