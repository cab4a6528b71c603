#include <algorithm>
#include <cmath>

#include "api/conversion.h"
#include "api/python_process.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "ir/text.h"

namespace opcast::cli {
namespace {

Strings passes_to_dump(const Strings& requested) {
  Strings known = pass_names();
  for (const std::string& pass : requested) {
    if (pass == "all") return known;
    if (std::ranges::count(known, pass) != 0) continue;
    throw UsageError(cat("there is no pass '", printable(pass), "'; --dump-after takes ",
                         join(known, ", "), " or all"));
  }
  return requested;
}

}  // namespace

CompileOptions compile_options(const Arguments& arguments) {
  CompileOptions options = compile_options_for(arguments.convert);
  options.precision.calibrator = python_calibrator(arguments.convert.calibration, !arguments.quiet);
  options.after_pass = [dumped = passes_to_dump(arguments.dump_after),
                        times = arguments.time_passes](const FinishedPass& pass) {
    if (times) print_message(cat(pass.name, ": ", std::llround(pass.seconds * 1e6), " us\n"));
    if (std::ranges::count(dumped, pass.name) != 0) {
      print_message(cat("// after ", pass.name, "\n", print_graph(pass.graph)));
    }
  };
  return options;
}

}  // namespace opcast::cli
