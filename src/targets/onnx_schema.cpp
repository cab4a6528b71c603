#include "targets/onnx_schema.h"

#include <algorithm>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>

#include "support/embedded.h"
#include "support/error.h"
#include "targets/table_text.h"
#include "targets/target.h"

namespace opcast {
namespace {

OnnxSchema::Parameter parse_parameter(std::string_view word) {
  const size_t colon = word.find(':');
  OnnxSchema::Parameter parameter{word.substr(0, colon), word.substr(colon + 1)};
  parameter.optional = parameter.name.ends_with('?');
  parameter.variadic = parameter.name.ends_with('*');
  if (parameter.optional || parameter.variadic) parameter.name.remove_suffix(1);
  return parameter;
}

OnnxSchema parse_schema(std::string_view text) {
  constexpr std::string_view kKindMarks = "%&^";
  OnnxSchema schema;
  for (std::string_view word : split_text(text, ' ')) {
    const char mark = word.front();
    word.remove_prefix(1);
    const std::string_view name = word.substr(0, word.find_first_of("=!"));
    const std::string_view value = word.substr(std::min(name.size() + 1, word.size()));
    if (mark == '<' || mark == '>') {
      (mark == '<' ? schema.inputs : schema.outputs).push_back(parse_parameter(word));
    } else if (mark == '@') {
      schema.attributes.push_back({name, value, word.ends_with('!')});
    } else {
      const DTypeSet dtypes = table_dtypes(value);
      for (auto* parameters : {&schema.inputs, &schema.outputs}) {
        for (OnnxSchema::Parameter& parameter : *parameters) {
          if (parameter.type_variable == name) parameter.dtypes.at(kKindMarks.find(mark)) = dtypes;
        }
      }
    }
  }
  return schema;
}

// Parsed on first use, since a model needs only a few of the several hundred.
class Version {
 public:
  Version(int first, int last, std::string_view text) : first_(first), last_(last), text_(text) {}
  bool covers(int opset) const { return first_ <= opset && opset <= last_; }
  const OnnxSchema& schema() const {
    std::call_once(parsed_, [&] { schema_ = parse_schema(text_); });
    return schema_;
  }

 private:
  int first_, last_;
  std::string_view text_;
  mutable std::once_flag parsed_;
  mutable OnnxSchema schema_;
};

class Specification {
 public:
  Specification() {
    for (const std::string_view line : split_text(embedded_file("onnx/operators.txt"), '\n')) {
      const size_t details = std::min(line.find_first_of("<>"), line.size());
      const std::vector<std::string_view> words = split_text(line.substr(0, details), ' ');
      if (words.at(0) == "default") default_opset = table_number(words.at(1));
      if (words[0] == "opset") ir_versions[table_number(words.at(1))] = table_number(words.at(3));
      if (words[0] == "unwritten") unwritten = split_text(words.at(1), ',');
      if (words[0] != "op") continue;
      if (const std::optional<Op> op = op_from_name(words.at(1))) {
        Version& version = storage_.emplace_back(table_number(words.at(2)),
                                                 table_number(words.at(3)), line.substr(details));
        versions.at(static_cast<size_t>(*op)).push_back(&version);
      }
    }
  }

  int default_opset = 0;
  std::map<int, int> ir_versions;
  std::vector<std::string_view> unwritten;
  std::array<std::vector<const Version*>, UINT8_MAX + 1> versions;

 private:
  std::deque<Version> storage_;
};

const Specification& specification() {
  static const Specification kSpecification;
  return kSpecification;
}

const OnnxSchema::Parameter* parameter_at(const std::vector<OnnxSchema::Parameter>& parameters,
                                          size_t index) {
  if (index < parameters.size()) return &parameters[index];
  return !parameters.empty() && parameters.back().variadic ? &parameters.back() : nullptr;
}

}  // namespace

int newest_opset() { return specification().ir_versions.rbegin()->first; }
int default_opset() { return specification().default_opset; }
int lowest_ir_version(int opset) { return specification().ir_versions.at(opset); }

const OnnxSchema::Parameter* OnnxSchema::input(size_t index) const {
  return parameter_at(inputs, index);
}

const OnnxSchema::Parameter* OnnxSchema::output(size_t index) const {
  return parameter_at(outputs, index);
}

const OnnxSchema::AttributeRule* OnnxSchema::attribute(std::string_view name) const {
  for (const AttributeRule& rule : attributes) {
    if (rule.name == name) return &rule;
  }
  return nullptr;
}

const OnnxSchema* find_onnx_schema(Op op, int opset) {
  for (const Version* version : specification().versions.at(static_cast<size_t>(op))) {
    if (version->covers(opset)) return &version->schema();
  }
  return nullptr;
}

const OnnxSchema* ir_schema(Op op) {
  const OnnxSchema* schema = find_onnx_schema(op, kIrOpset);
  if (schema != nullptr) return schema;
  const auto& versions = specification().versions.at(static_cast<size_t>(op));
  return versions.empty() ? nullptr : &versions.back()->schema();
}

bool is_unwritten_onnx_op(std::string_view name) {
  const std::vector<std::string_view>& names = specification().unwritten;
  return std::find(names.begin(), names.end(), name) != names.end();
}

std::optional<int> next_opset_with(Op op, int opset) {
  for (; opset <= newest_opset(); ++opset) {
    if (find_onnx_schema(op, opset) != nullptr) return opset;
  }
  return std::nullopt;
}

}  // namespace opcast
