#include "partition/partition.h"

#include "api/conversion.h"
#include "api/python_process.h"
#include "cli/commands.h"
#include "cli/json_output.h"
#include "cli/terminal.h"
#include "frontends/identify.h"
#include "frontends/open_model.h"
#include "write/pending_file.h"
#include "write/scratch_folder.h"

namespace opcast::cli {

void run_partition(const Arguments& arguments) {
  const PartitionArguments& asked = arguments.partition;
  if (arguments.output.empty() && !asked.dry_run) {
    throw UsageError("partition needs -o DIR for the bundle, or --dry-run");
  }
  PartitionOptions options{.compile = compile_options(arguments),
                           .torch_ops = asked.torch_ops,
                           .torch_modules = asked.torch_modules,
                           .require_full_compilation = asked.require_full_compilation,
                           .fallback_target = asked.fallback_target};
  options.min_block_size = asked.min_block_size.value_or(options.min_block_size);
  // PyTorch cannot run the nodes of an ONNX file.
  if (asked.fallback_target.empty() && is_onnx_file(arguments.path)) {
    options.fallback_target = ConvertOptions().target;
  }
  if (!asked.dry_run) protect_inputs_in_folder(arguments.path, arguments.output);
  if (!asked.dot.empty()) protect_inputs(arguments.path, arguments.convert, asked.dot);

  const FrontEnd model = open_model(arguments.path, arguments.convert.model);
  std::optional<ScratchFolder> scratch;
  if (options.compile.precision.calibrator) {
    PartitionOptions plain = options;
    plain.compile.precision = {};
    const std::string bundle = scratch.emplace().path_of("bundle");
    write_bundle(partition(model, plain), bundle);
    options.compile.precision.calibrator =
        python_calibrator(arguments.convert.calibration, !arguments.quiet, bundle);
  }
  const Partition result = partition(model, options);
  if (!asked.dot.empty()) write_file_atomically(asked.dot, to_dot(result));
  if (!asked.dry_run) {
    write_bundle(result, arguments.output,
                 arguments.convert.external_data ? ExternalData::Always : ExternalData::Auto);
  }

  for (const std::string& warning : result.warnings) print_warning(printable(warning));
  for (const Note& note : result.notes) print_warning(to_string(note));
  if (arguments.json) {
    print_json({{"ok", true},
                {"path", json_or_null(asked.dry_run ? "" : arguments.output)},
                {"manifest", manifest_of(result)},
                {"fallbacks", to_json(result.fallbacks)},
                {"warnings", json_array_of(result.warnings)},
                {"notes", to_json(result.notes)}});
  } else if (!arguments.quiet) {
    if (!asked.dry_run) print(cat("wrote ", printable(arguments.output), "\n"));
    print(describe(result));
  }
}

}  // namespace opcast::cli
