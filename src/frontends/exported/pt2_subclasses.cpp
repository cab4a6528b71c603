#include "frontends/exported/pt2_subclasses.h"

#include <algorithm>
#include <map>

#include "support/error.h"

namespace opcast {
namespace {

bool unwraps(const ExportedCall& call) {
  return call.op == "export::access_subclass_inner_tensor" && call.arguments.size() == 2 &&
         call.results.size() == 1;
}

bool mentions(const ExportedArgument& argument, const std::string& name) {
  if (argument.kind == ExportedArgument::Kind::Name) return argument.text == name;
  return std::ranges::any_of(argument.items,
                             [&](const auto& item) { return mentions(item, name); });
}

}  // namespace

bool is_only_unwrapped(const ExportedGraph& graph, const std::string& input) {
  const auto is_input = [&](const ExportedArgument& argument) { return mentions(argument, input); };
  const auto uses_whole = [&](const ExportedCall& call) {
    return !unwraps(call) && std::ranges::any_of(call.arguments, [&](const auto& argument) {
      return is_input(argument.second);
    });
  };
  return std::ranges::none_of(graph.calls, uses_whole) &&
         std::ranges::none_of(graph.outputs, is_input);
}

void unwrap_subclasses(ExportedProgram& program,
                       const std::function<Tensor(const std::string&, const std::string&)>& find) {
  std::map<std::string, std::string> wrappers;  // PyTorch's names by the graph's
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    if (program.inputs[i].kind != ExportedInput::Kind::Baked) continue;
    wrappers[program.graph.inputs[i].name] = program.inputs[i].name;
  }
  const auto is_replaced = [&](const ExportedCall& call) {
    return unwraps(call) && wrappers.contains(call.arguments[0].second.text);
  };
  for (const ExportedCall& call : program.graph.calls) {
    if (!is_replaced(call)) continue;
    const std::string& wrapper = wrappers.at(call.arguments[0].second.text);
    const std::string& attribute = call.arguments[1].second.text;
    const std::string name = cat(wrapper, ".", attribute);
    const Tensor weight = find(wrapper, attribute);
    const ExportedValue& value = call.results.front();
    if (const Type stored{weight.dtype(), to_dims(weight.shape())}; stored != value.type) {
      throw FormatError(printable(
          cat("the weight '", name, "' is ", stored, ", but the graph expects ", value.type)));
    }
    program.graph.inputs.push_back(value);
    program.inputs.push_back({ExportedInput::Kind::Parameter, name, weight});
  }
  std::erase_if(program.graph.calls, is_replaced);
}

}  // namespace opcast
