#include "driver/precision_passes.h"

#include <utility>

#include "ir/text.h"
#include "precision/given_weights.h"
#include "precision/precision.h"
#include "write/scratch_folder.h"
#include "write/write.h"

namespace opcast {
namespace {

constexpr int kRecordVersion = 1;

// The probe is compiled for the default target, whatever the user's is, since that one runs here.
std::string run_probe(std::unique_ptr<Graph> probe, const PrecisionOptions& options) {
  const std::string key = print_graph(*probe);
  if (const auto known = options.answers->find(key); known != options.answers->end()) {
    return known->second;
  }
  Diagnostics diagnostics;
  const Compiled compiled = compile_graph(std::move(probe), {.optimise = false}, diagnostics);
  const ScratchFolder folder;
  const std::string path = folder.path_of("calibration.onnx");
  write_model(*compiled.graph,
              {.opset = compiled.opset,
               .highest_ir_version = compiled.target->highest_ir_version,
               .external_data = ExternalData::Always},
              path);
  return (*options.answers)[key] = options.calibrator(path);
}

void run(void (*stage)(const PrecisionJob&), const Compilation& c) {
  const PrecisionOptions& options = c.options.precision;
  // A graph with refusals cannot be run, and will not be written.
  if (!options.changes_anything() || !c.diagnostics.refusals.empty()) return;
  if (!c.options.fold_weights) {
    throw UsageError(
        "weights that stay replaceable cannot change their type; leave export_params, "
        "do_constant_folding and keep_initializers_as_inputs at their defaults");
  }
  ProbeRunner runner;
  if (options.calibrator) {
    runner = [&](std::unique_ptr<Graph> probe) { return run_probe(std::move(probe), options); };
  }
  stage({c.graph, options, c.target, c.opset, c.diagnostics, runner, c.weight_errors});
}

}  // namespace

void widen_floats_pass(const Compilation& c) { run(widen_floats, c); }

void halve_floats_pass(const Compilation& c) {
  spell_given_weights(
      {c.graph, c.options.precision, c.target, c.opset, c.diagnostics, {}, c.weight_errors});
  run(halve_floats, c);
}

void quantise_pass(const Compilation& c) {
  run(quantise, c);
  const PrecisionOptions& options = c.options.precision;
  if (!options.changes_anything()) return;
  const JsonText record = json_object(
      {{"version", kRecordVersion},
       {"precision", options.floats ? to_string(*options.floats) : JsonText()},
       {"quantize", options.mode != QuantiseMode::None ? to_string(options.mode) : JsonText()}});
  std::erase_if(c.graph.metadata, [](const auto& old) { return old.first == "opcast.precision"; });
  c.graph.metadata.emplace_back("opcast.precision", record.text());
}

}  // namespace opcast
