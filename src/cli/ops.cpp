#include <fnmatch.h>

#include "cli/commands.h"
#include "cli/json_output.h"
#include "cli/terminal.h"
#include "lower/rule.h"

namespace opcast::cli {

void run_ops(const Arguments& arguments) {
  Strings names = lowering_rules().names();
  const std::string pattern = cat("*", arguments.pattern, "*");
  std::erase_if(names, [&](const std::string& name) {
    return fnmatch(pattern.c_str(), name.c_str(), 0) != 0;
  });
  if (arguments.json) {
    print_json({{"ok", "true"}, {"ops", to_json(names)}});
  } else {
    for (const std::string& name : names) print(name + "\n");
  }
}

}  // namespace opcast::cli
