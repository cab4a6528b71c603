#include <algorithm>

#include "cli/commands.h"
#include "cli/terminal.h"
#include "ir/text.h"

namespace opcast::cli {
namespace {

Strings passes_to_dump(const Strings& requested) {
  const Strings& known = pass_names();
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
  CompileOptions options;
  options.opset = arguments.opset;
  options.target = arguments.target.value_or(options.target);
  options.lowering.inputs = parse_input_specs(arguments.inputs);
  options.lowering.method = arguments.method;
  options.lowering.state_io = arguments.state_io;
  options.output_names = arguments.output_names;
  options.int32 = arguments.int32;
  options.strict = arguments.strict;
  options.fallthrough = arguments.fallthrough;
  options.optimise = !arguments.no_optimize;
  options.after_pass = [passes = passes_to_dump(arguments.dump_after)](std::string_view pass,
                                                                       const Graph& graph) {
    if (std::ranges::count(passes, pass) != 0) {
      print_message(cat("// after ", pass, "\n", print_graph(graph)));
    }
  };
  return options;
}

}  // namespace opcast::cli
