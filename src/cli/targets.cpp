#include "cli/commands.h"
#include "cli/json_output.h"
#include "cli/terminal.h"
#include "targets/target.h"

namespace opcast::cli {

void run_targets(const Arguments& arguments) {
  Table table = {{"target", "opsets", "default", "description"}};
  JsonItems objects;
  for (const std::string& name : builtin_target_names()) {
    const Target target = load_target(name);
    const int default_opset = choose_opset(target, std::nullopt);
    table.push_back({name, cat(target.lowest_opset, "-", target.highest_opset),
                     to_string(default_opset), target.description});
    objects.push_back(json_object({{"name", name},
                                   {"description", target.description},
                                   {"lowest_opset", target.lowest_opset},
                                   {"highest_opset", target.highest_opset},
                                   {"default_opset", default_opset},
                                   {"int32", target.implies_int32()}}));
  }
  if (arguments.json) {
    print_json({{"ok", true}, {"targets", json_array(objects)}});
  } else {
    print(tabulate(table));
  }
}

}  // namespace opcast::cli
