#include "cli/json_output.h"

#include "cli/terminal.h"

namespace opcast::cli {
namespace {

JsonText with_origin(JsonFields fields, const OriginPtr& known) {
  const Origin origin = known ? *known : Origin();
  fields.insert(fields.end(), {{"op", json_or_null(origin.op)},
                               {"module", json_or_null(origin.module)},
                               {"file", json_or_null(origin.file)},
                               {"line", origin.line == 0 ? JsonText() : origin.line},
                               {"code", json_or_null(origin.code)}});
  return json_object(fields);
}

}  // namespace

JsonText json_or_null(std::string_view text) { return text.empty() ? JsonText() : text; }

JsonText to_json(const Port& port) {
  JsonItems shape;
  for (const Dim& dim : port.type.shape) {
    shape.push_back(dim.is_static() ? dim.value() : json_or_null(axis_name(dim)));
  }
  const char* kind = port.type.kind == Type::Kind::Tensor     ? "tensor"
                     : port.type.kind == Type::Kind::Sequence ? "sequence"
                                                              : "optional";
  return json_object({{"name", port.name},
                      {"kind", kind},
                      {"dtype", to_string(port.type.dtype)},
                      {"shape", json_array(shape)}});
}

JsonText to_json(const Counts& counts) {
  JsonFields fields;
  for (const auto& [name, count] : counts) fields.emplace_back(name, count);
  return json_object(fields);
}

JsonText to_json(const Note& note) {
  return with_origin({{"kind", to_string(note.kind)}, {"message", note.message}}, note.origin);
}

JsonText to_json(const Refusal& refusal) {
  return with_origin({{"reason", refusal.reason},
                      {"advice", json_or_null(refusal.advice)},
                      {"types", json_or_null(refusal.types)}},
                     refusal.origin);
}

void print_json(const JsonFields& fields) { print(json_object(fields).text() + "\n"); }

}  // namespace opcast::cli
