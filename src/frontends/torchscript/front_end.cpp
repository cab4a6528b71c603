#include "frontends/torchscript/front_end.h"

#include <charconv>
#include <memory>
#include <utility>

#include "formats/pickle.h"
#include "frontends/torchscript/inputs.h"
#include "frontends/torchscript/loader.h"
#include "frontends/torchscript/outputs.h"
#include "frontends/torchscript/state.h"
#include "support/json_text.h"

namespace opcast {
namespace script {
namespace {

struct SavedModule {
  Archive archive;
  LiveWeights live_weights;
  CallTyper typer;
  InputLayouts layouts;
  Dialect dialect;
  PickledPtr module, constants, traced_inputs;
};

Dialect dialect_of(const Archive& archive) {
  Dialect dialect;
  const std::string text =
      archive.read(archive.contains(".data/version") ? ".data/version" : "version");
  if (std::from_chars(text.data(), text.data() + text.size(), dialect.version).ec != std::errc()) {
    throw FormatError("the archive's version is not a number");
  }
  // Nothing names the writer, but only torch 2.1 and later record the byte order.
  dialect.may_truncate_floor_divide = !archive.contains("byteorder");
  return dialect;
}

const Function& chosen_method(const Class& type, const std::string& name) {
  if (const Function* method = type.method(name)) return *method;
  Strings names;
  for (const auto& entry : type.methods) {
    if (!entry.first.starts_with("__")) names.push_back(entry.first);
  }
  throw UsageError(printable(cat("the module has no method ", name, "; choose one of [",
                                 join(names, ", "), "] with --method")));
}

Strings hook_names(const Class& type, std::string_view field_name) {
  Strings names;
  const Variable* field = type.field(field_name);
  if (field == nullptr || !field->value) return names;
  for (const Expression& name : field->value->operands) names.push_back(name.text);
  return names;
}

// A submodule's hooks are calls in its parent's code; the top module's are run by PyTorch.
Datum call_with_hooks(Interpreter& interpreter, const Datum& module, const Function& method,
                      Data arguments) {
  if (method.name != "forward") return interpreter.call_method(module, method.name, arguments);
  const Class& type = *interpreter.machine().heap[module.cell()].type;
  for (const std::string& hook : hook_names(type, "__forward_pre_hooks__")) {
    const Datum changed = interpreter.call_method(module, hook, {Datum::tuple(arguments)});
    if (changed.is_none()) continue;
    arguments = changed.is(Datum::Kind::Tuple) ? changed.items() : Data{changed};
  }
  Datum result = interpreter.call_method(module, method.name, arguments);
  for (const std::string& hook : hook_names(type, "__forward_hooks__")) {
    const Datum changed = interpreter.call_method(module, hook, {Datum::tuple(arguments), result});
    if (!changed.is_none()) result = changed;
  }
  return result;
}

void evaluate_module(const SavedModule& saved, Machine& machine) {
  Library library(saved.archive);
  Interpreter interpreter(machine, library);
  Loader loader(interpreter, saved.live_weights);
  interpreter.set_constants(loader.load_constants(*saved.constants));
  const Datum module = loader.load(*saved.module, "");
  const Cell* object = machine.cell_of(module, Cell::Kind::Object);
  if (object == nullptr) throw FormatError("the archive's data.pkl does not hold a module");
  const FrontEndOptions& options = machine.lowering.options();
  const Function& method = chosen_method(*object->type, options.method);

  const size_t module_cells = machine.heap.size();
  const ModelInputs inputs = add_inputs(
      interpreter, method, saved.traced_inputs ? saved.traced_inputs->find(method.name) : nullptr,
      saved.layouts);
  const Memory::Snapshot start = machine.memory.snapshot();
  const StatefulCall call{machine, loader.weights(), module_cells, [&] {
                            return call_with_hooks(interpreter, module, method, inputs.arguments);
                          }};
  add_outputs(machine, options.state_io ? run_with_state_io(call) : run_from_saved_state(call));
  for (const TensorId written : machine.memory.written_since(start)) {
    require(!inputs.optionals.contains(written), "the model writes to an optional input in place",
            "clone it first");
  }
}

void lower_module(const SavedModule& saved, Lowering& lowering) {
  Machine machine(lowering, saved.dialect, saved.typer);
  Diagnostics& diagnostics = machine.builder.diagnostics();
  try {
    evaluate_module(saved, machine);
  } catch (const Declined& declined) {
    machine.refuse(declined);
  } catch (const AlreadyRefused&) {
    check_invariant(!diagnostics.refusals.empty(), "a refusal in TorchScript was lost");
  } catch (const Raised& raised) {
    if (diagnostics.refusals.empty()) {
      diagnostics.refuse(
          {raised.origin, "",
           cat("with these inputs the model always raises an error: ", raised.message),
           "check the inputs' dtypes and shapes"});
    }
  }
  if (!diagnostics.refusals.empty()) throw UnsupportedError(diagnostics.refusals);
  if (machine.guards.empty()) return;
  machine.builder.graph().metadata.emplace_back("opcast.guards",
                                                json_array_of(machine.guards).text());
}

}  // namespace
}  // namespace script

FrontEnd torchscript_front_end(const Archive& archive, LiveWeights live_weights, CallTyper typer,
                               InputLayouts layouts) {
  const auto saved = std::make_shared<const script::SavedModule>(script::SavedModule{
      archive, std::move(live_weights), std::move(typer), std::move(layouts),
      script::dialect_of(archive), read_pickle(archive, "data.pkl", "data/"),
      read_pickle(archive, "constants.pkl", "constants/"),
      archive.contains("traced_inputs.pkl") ? read_pickle(archive, "traced_inputs.pkl", "")
                                            : nullptr});
  return aten_front_end([saved](Lowering& lowering) { script::lower_module(*saved, lowering); });
}

}  // namespace opcast
