#include "cli/json_output.h"

#include "cli/terminal.h"

namespace opcast::cli {
namespace {

std::string with_origin(JsonFields fields, const OriginPtr& known) {
  const Origin origin = known ? *known : Origin();
  fields.insert(fields.end(), {{"op", json_or_null(origin.op)},
                               {"module", json_or_null(origin.module)},
                               {"file", json_or_null(origin.file)},
                               {"line", origin.line == 0 ? "null" : to_string(origin.line)},
                               {"code", json_or_null(origin.code)}});
  return json_object(fields);
}

}  // namespace

std::string json_object(const JsonFields& fields) {
  std::vector<std::string> members;
  members.reserve(fields.size());
  for (const auto& [key, value] : fields) members.push_back(cat(json_quoted(key), ":", value));
  return cat("{", join(members, ","), "}");
}

std::string json_or_null(std::optional<int> number) { return number ? to_string(*number) : "null"; }
std::string json_or_null(std::string_view text) {
  return text.empty() ? "null" : json_quoted(text);
}

std::string to_json(const std::string& text) { return json_quoted(text); }

std::string to_json(const Port& port) {
  std::vector<std::string> shape;
  for (const Dim& dim : port.type.shape) {
    shape.push_back(dim.is_static() ? to_string(dim) : json_or_null(axis_name(dim)));
  }
  const char* kind = port.type.kind == Type::Kind::Tensor     ? "tensor"
                     : port.type.kind == Type::Kind::Sequence ? "sequence"
                                                              : "optional";
  return json_object({{"name", json_quoted(port.name)},
                      {"kind", json_quoted(kind)},
                      {"dtype", json_quoted(to_string(port.type.dtype))},
                      {"shape", to_string(shape)}});
}

std::string to_json(const Counts& counts) {
  JsonFields fields;
  for (const auto& [name, count] : counts) fields.emplace_back(name, to_string(count));
  return json_object(fields);
}

std::string to_json(const Note& note) {
  return with_origin(
      {{"kind", json_quoted(to_string(note.kind))}, {"message", json_quoted(note.message)}},
      note.origin);
}

std::string to_json(const Refusal& refusal) {
  return with_origin({{"reason", json_quoted(refusal.reason)},
                      {"advice", json_or_null(refusal.advice)},
                      {"types", json_or_null(refusal.types)}},
                     refusal.origin);
}

void print_json(const JsonFields& fields) { print(json_object(fields) + "\n"); }

}  // namespace opcast::cli
