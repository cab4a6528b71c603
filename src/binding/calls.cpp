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

namespace {

// The record outlives the compilation, so the function is borrowed, and is copied without the GIL.
Calibrator calibrator_of(nb::handle function) {
  if (function.is_none()) return {};
  return [function](const std::string& path) {
    const nb::gil_scoped_acquire gil;
    return to_std_string(nb::cast<nb::bytes>(function(nb::bytes(path.data(), path.size()))));
  };
}

PrecisionOptions precision_options(nb::handle record) {
  PrecisionOptions options;
  std::optional<std::string> floats, mode;
  read_field(record, "precision", floats);
  read_field(record, "keep_io_types", options.keep_io_types);
  read_field(record, "keep_precision", options.kept_modules);
  read_field(record, "quantize", mode);
  read_field(record, "block_size", options.block_size);
  read_field(record, "is_part_of_model", options.is_part_of_model);
  options.floats = parse_precision(floats.value_or(""));
  options.mode = parse_quantise_mode(mode.value_or(""));
  options.calibrator = calibrator_of(record.attr("calibration"));
  check_precision_options(options);
  return options;
}

}  // namespace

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
  options.precision = precision_options(record.attr("precision"));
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
