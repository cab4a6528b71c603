#include "cli/commands.h"
#include "cli/json_output.h"
#include "cli/terminal.h"
#include "target/target.h"

namespace opcast::cli {

void run_targets(const Arguments& arguments) {
  Table table = {{"target", "opsets", "default", "description"}};
  Strings objects;
  for (const std::string& name : builtin_target_names()) {
    const Target target = load_target(name);
    const std::string default_opset = to_string(choose_opset(target, std::nullopt));
    table.push_back({name, cat(target.lowest_opset, "-", target.highest_opset), default_opset,
                     target.description});
    objects.push_back(json_object({{"name", json_quoted(name)},
                                   {"description", json_quoted(target.description)},
                                   {"lowest_opset", to_string(target.lowest_opset)},
                                   {"highest_opset", to_string(target.highest_opset)},
                                   {"default_opset", default_opset},
                                   {"int32", json_bool(target.implies_int32())}}));
  }
  if (arguments.json) {
    print_json({{"ok", "true"}, {"targets", to_string(objects)}});
  } else {
    print(tabulate(table));
  }
}

}  // namespace opcast::cli
