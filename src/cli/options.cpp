#include <algorithm>

#include "api/conversion.h"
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
  CompileOptions options = compile_options_for(arguments.convert);
  options.after_pass = [passes = passes_to_dump(arguments.dump_after)](std::string_view pass,
                                                                       const Graph& graph) {
    if (std::ranges::count(passes, pass) != 0) {
      print_message(cat("// after ", pass, "\n", print_graph(graph)));
    }
  };
  return options;
}

}  // namespace opcast::cli
