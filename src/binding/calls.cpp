#include "binding/calls.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <utility>
#include <vector>

namespace opcast {
namespace nb = nanobind;

CompileOptions compile_options(nb::handle record) {
  CompileOptions options;
  Strings specs;
  read_field(record, "opset_version", options.opset);
  read_field(record, "target", options.target);
  read_field(record, "inputs", specs);
  read_field(record, "method", options.front_end.method);
  read_field(record, "state_io", options.front_end.state_io);
  read_field(record, "input_names", options.input_names);
  read_field(record, "output_names", options.output_names);
  read_field(record, "int32", options.int32);
  read_field(record, "strict", options.strict);
  read_field(record, "fallthrough", options.fallthrough);
  read_field(record, "optimize", options.optimise);
  read_field(record, "fold_weights", options.fold_weights);
  read_field(record, "custom_nodes", options.custom_nodes);
  std::map<std::string, std::pair<int64_t, int64_t>> ranges;
  read_field(record, "input_ranges", ranges);
  for (const auto& [name, range] : ranges) options.input_ranges[name] = {range.first, range.second};
  options.front_end.inputs = parse_input_specs(specs);
  return options;
}

FrontEnd with_notes(const PythonModel& model, const nb::list& capture_notes) {
  std::vector<Note> notes;
  for (const nb::handle note : capture_notes) notes.push_back(note_from_python(note));
  return [front_end = model.front_end, notes = std::move(notes)](const FrontEndOptions& options,
                                                                 Diagnostics& diagnostics) {
    for (const Note& note : notes) diagnostics.note(note.kind, note.message, note.origin);
    return front_end(options, diagnostics);
  };
}

}  // namespace opcast
