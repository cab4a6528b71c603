// Parsing schemas, and the built-in table of them.
#include "aten/schema.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <mutex>

#include "support/embedded.h"
#include "support/scan.h"

namespace opcast {
namespace {

constexpr auto kNone = std::string_view::npos;

// The first `wanted` that is outside brackets and quotes.
size_t find_outside(std::string_view text, char wanted) {
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (quoted) {
      if (letter == '\\') ++i;
      quoted = letter != '"';
    } else if (depth == 0 && letter == wanted) {
      return i;
    } else {
      quoted = letter == '"';
      depth += (letter == '(' || letter == '[' ? 1 : 0) - (letter == ')' || letter == ']' ? 1 : 0);
    }
  }
  return kNone;
}

std::vector<std::string_view> split_list(std::string_view text) {
  std::vector<std::string_view> items;
  while (!trimmed(text).empty()) {
    const size_t comma = find_outside(text, ',');
    items.push_back(trimmed(text.substr(0, comma)));
    text.remove_prefix(comma == kNone ? text.size() : comma + 1);
  }
  return items;
}

Arg parse_literal(std::string_view text, bool is_float) {
  if (text == "None") return {};
  if (text == "True" || text == "False") return text == "True";
  if (text.size() >= 2 && text.front() == '"') return std::string(text.substr(1, text.size() - 2));
  if (const auto integer = parse_number<int64_t>(text); integer && !is_float) return *integer;
  if (const auto real = parse_number<double>(text)) return *real;
  return std::string(text);
}

Arg parse_default(std::string_view text, const Parameter& parameter) {
  const bool is_float = parameter.type == "float";
  if (text.size() < 2 || text.front() != '[') return parse_literal(text, is_float);
  Args items;
  for (const std::string_view item : split_list(text.substr(1, text.size() - 2))) {
    items.push_back(parse_literal(item, is_float));
  }
  return items;
}

// "Tensor(a!)[]? name=default"; a result may have no name.
Parameter parse_parameter(std::string_view text) {
  Parameter parameter;
  const size_t space = find_outside(text, ' ');
  const std::string_view type = text.substr(0, space);
  parameter.type = type.substr(0, type.find_first_of("([?"));
  if (parameter.type.starts_with("Sym")) {
    parameter.type = parameter.type == "SymInt"    ? "int"
                     : parameter.type == "SymBool" ? "bool"
                                                   : "float";
  }
  parameter.is_optional = type.ends_with('?');
  if (const size_t bracket = find_outside(type, '['); bracket != kNone) {
    parameter.is_list = true;
    uint8_t size = 0;
    std::from_chars(type.data() + bracket + 1, type.data() + type.size(), size);
    parameter.list_size = size;
  }
  parameter.may_alias = parameter.type == "Tensor" && type.find('(') != kNone;
  parameter.is_written = parameter.may_alias && type.find('!') != kNone;
  if (space == kNone) return parameter;

  const std::string_view rest = text.substr(space + 1);
  const size_t equals = rest.find('=');
  parameter.name = rest.substr(0, equals);
  if (equals != kNone) parameter.default_value = parse_default(rest.substr(equals + 1), parameter);
  return parameter;
}

std::vector<Parameter> parse_parameters(std::string_view text) {
  std::vector<Parameter> parameters;
  bool keyword_only = false;
  for (const std::string_view item : split_list(text)) {
    if (item == "*") {
      keyword_only = true;
    } else if (item != "...") {
      parameters.push_back(parse_parameter(item));
      parameters.back().is_keyword_only = keyword_only;
    }
  }
  return parameters;
}

std::string_view name_on(std::string_view line) { return line.substr(0, line.find_first_of(".(")); }

// Indexed at first use. An op's lines are parsed only when a model calls it.
class SchemaTable {
 public:
  SchemaTable() {
    std::string_view text = embedded_file("torch/schemas.txt");
    while (!text.empty()) {
      const size_t end = text.find('\n');
      lines_.push_back(text.substr(0, end));
      text.remove_prefix(end + 1);
    }
  }

  const std::vector<Schema>& overloads(std::string_view name) {
    const std::lock_guard lock(mutex_);
    if (const auto known = parsed_.find(name); known != parsed_.end()) return known->second;
    auto line = std::ranges::lower_bound(lines_, name, {}, name_on);
    if (line == lines_.end() || name_on(*line) != name) return none_;
    std::vector<Schema>& schemas = parsed_[name_on(*line)];
    for (; line != lines_.end() && name_on(*line) == name; ++line) {
      schemas.push_back(parse_schema(*line));
    }
    return schemas;
  }

 private:
  std::vector<std::string_view> lines_;
  std::mutex mutex_;
  std::map<std::string_view, std::vector<Schema>> parsed_;
  std::vector<Schema> none_;
};

}  // namespace

std::string Schema::full_name() const { return overload.empty() ? name : name + "." + overload; }

Schema parse_schema(std::string_view text) {
  const size_t open = text.find('(');
  const std::string_view after = open == kNone ? "" : text.substr(open + 1);
  const size_t close = find_outside(after, ')');
  if (close == kNone || !after.substr(close).starts_with(") -> ")) {
    throw FormatError(cat("\"", printable(text), "\" is not an operator schema"));
  }
  Schema schema;
  schema.name = name_on(text);
  if (schema.name.size() < open)
    schema.overload = text.substr(schema.name.size() + 1, open - schema.name.size() - 1);
  schema.parameters = parse_parameters(after.substr(0, close));
  std::string_view results = after.substr(close + std::string_view(") -> ").size());
  if (results.starts_with('(') && results.ends_with(')'))
    results = results.substr(1, results.size() - 2);
  schema.results = parse_parameters(results);
  return schema;
}

const std::vector<Schema>& overloads_of(std::string_view name) {
  static SchemaTable table;
  return table.overloads(name);
}

const Schema* find_schema(std::string_view full_name) {
  const std::string_view name = name_on(full_name);
  std::string_view overload = full_name.substr(std::min(name.size() + 1, full_name.size()));
  if (overload == "default") overload = "";
  for (const Schema& schema : overloads_of(name)) {
    if (schema.overload == overload) return &schema;
  }
  return nullptr;
}

}  // namespace opcast
