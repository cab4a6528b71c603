// Calls of the archive's own functions.
#include "frontends/torchscript/interpreter.h"

#include <algorithm>
#include <memory>
#include <string_view>

namespace opcast::script {
namespace {

const Datum* find_keyword(const Keywords& keywords, const std::string& name) {
  const auto found = std::ranges::find(keywords, name, &Keywords::value_type::first);
  return found == keywords.end() ? nullptr : &found->second;
}

// Puts back what a call changes about the machine's idea of where it is.
class CallSite {
 public:
  explicit CallSite(Machine& machine)
      : machine_(machine), origin_(machine.builder.origin()), in_torch_nn_(machine.in_torch_nn) {}
  ~CallSite() {
    machine_.builder.set_origin(origin_);
    machine_.in_torch_nn = in_torch_nn_;
  }
  CallSite(const CallSite&) = delete;
  CallSite& operator=(const CallSite&) = delete;

 private:
  Machine& machine_;
  OriginPtr origin_;
  bool in_torch_nn_;
};

}  // namespace

Datum Interpreter::call(const Function& function, Data arguments, const Keywords& keywords) {
  const Machine::Descent descent(machine_);
  const CallSite site(machine_);
  if (arguments.size() > function.parameters.size()) {
    decline(cat(function.name, " is given too many arguments"));
  }
  Frame frame;
  frame.file = function.file;
  if (const OriginPtr& caller = machine_.builder.origin()) frame.origin = *caller;
  if (!arguments.empty() && arguments[0].is(Datum::Kind::Cell)) {
    const Cell& receiver = machine_.heap[arguments[0].cell()];
    if (receiver.kind == Cell::Kind::Object && receiver.type->base == "Module") {
      frame.origin.module = receiver.path;
      frame.origin.module_class = python_name(receiver.type->name);
    }
  }
  for (size_t i = 0; i < function.parameters.size(); ++i) {
    const Variable& parameter = function.parameters[i];
    const Datum* given =
        i < arguments.size() ? &arguments[i] : find_keyword(keywords, parameter.name);
    if (given == nullptr && !parameter.value) {
      decline(cat(function.name, " is not given its argument ", parameter.name));
    }
    frame.scope.set(parameter.name, given != nullptr ? *given : evaluate_alone(*parameter.value));
  }
  machine_.in_torch_nn = function.file->record.starts_with("code/__torch__/torch/nn/");
  execute(frame, function.body);
  return frame.scope.get(kResult);
}

Datum Interpreter::call_method(const Datum& receiver, const std::string& name, Data arguments,
                               const Keywords& keywords) {
  if (receiver.is(Datum::Kind::Either)) {
    return by_cases(machine_, receiver,
                    [&](const Datum& one) { return call_method(one, name, arguments, keywords); });
  }
  arguments.insert(arguments.begin(), receiver);
  const Cell* object = machine_.cell_of(receiver, Cell::Kind::Object);
  if (object == nullptr) return call_builtin(machine_, "aten::" + name, arguments, keywords);
  const Function* method = object->type->method(name);
  if (method == nullptr) decline(cat(python_name(object->type->name), " has no method ", name));
  return call(*method, std::move(arguments), keywords);
}

Datum Interpreter::evaluate_alone(const Expression& expression) {
  Frame frame;
  return evaluate(frame, expression);
}

// Prefers the user's Python, then the user's line that called into torch, then the archive's code.
void Interpreter::locate(const Frame& frame, size_t offset) {
  if (frame.file == nullptr) return;
  Origin origin = frame.origin;
  const Place* place = library_.original_place(*frame.file, offset);
  const bool is_library = place != nullptr ? place->is_inside_torch() : machine_.in_torch_nn;
  if (origin.file.empty() || !is_library) {
    const std::string_view text = std::string_view(frame.file->text).substr(frame.offset, 200);
    origin.file = place != nullptr ? place->file : frame.file->record;
    origin.line = place != nullptr ? place->line : frame.line;
    origin.code = place != nullptr ? place->code : std::string(text.substr(0, text.find('\n')));
  }
  machine_.builder.set_origin(std::make_shared<const Origin>(std::move(origin)));
}

}  // namespace opcast::script
