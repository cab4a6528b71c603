// The signature of an exported program: its inputs, weights, state and outputs.
#include "frontends/exported/front_end.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "frontends/exported/respecify.h"
#include "frontends/exported/walk.h"

namespace opcast {
namespace {

using Positions = std::set<size_t>;

bool is_weight(const ExportedInput& input) {
  return input.kind != ExportedInput::Kind::User && input.kind != ExportedInput::Kind::Baked;
}

Arg add_user_input(Lowering& lowering, const std::string& name, const ExportedValue& value) {
  const auto scalar = [&](DType dtype) {
    return Arg::scalar_from(lowering.builder().input(name, {dtype, {}}));
  };
  switch (value.kind) {
    case ExportedValue::Kind::Tensor:
      return lowering.add_input(name, value.type, value.example_strides);
    case ExportedValue::Kind::Int:
      return scalar(DType::I64);
    case ExportedValue::Kind::Float:
      return scalar(DType::F64);
    case ExportedValue::Kind::Bool:
      return scalar(DType::Bool);
    default:
      return {};
  }
}

void add_outputs(Lowering& lowering, const std::string& name, const Arg& output) {
  if (output.is_list()) {
    for (size_t i = 0; i < output.items().size(); ++i)
      add_outputs(lowering, name.empty() ? name : cat(name, ".", i), output.items()[i]);
  } else if (output.is_tensor() || output.is_scalar()) {
    lowering.add_output(name, to_tensor(lowering.builder(), output));
  }
}

// Lowers the program with the weights at `states` as state. Returns the weights that it changes.
Positions lower_program(Lowering& lowering, const ExportedProgram& program, const Positions& states,
                        bool is_final) {
  Memory& memory = lowering.memory();
  ExportedWalk walk(lowering, false);
  const size_t count = program.inputs.size();
  Args inputs(count);
  for (size_t i = 0; i < count; ++i) {
    const ExportedInput& input = program.inputs[i];
    if (input.kind == ExportedInput::Kind::User)
      inputs[i] = add_user_input(lowering, input.name, program.graph.inputs[i]);
    if (input.kind == ExportedInput::Kind::Baked) inputs[i] = walk.evaluate(input.baked);
  }
  std::map<size_t, std::pair<TensorId, Value>> weights;
  for (size_t i = 0; i < count; ++i) {
    const ExportedInput& input = program.inputs[i];
    if (!is_weight(input)) continue;
    const Value value = states.contains(i) ? lowering.add_state(input.name, input.weight)
                                           : lowering.add_weight(input.name, input.weight);
    inputs[i] = memory.allocate(value, program.graph.inputs[i].example_strides);
    weights.emplace(i, std::pair(memory.duplicate(inputs[i].handle()), value));
  }

  const Args outputs = lowering.to_values(walk.run(program.graph, inputs)).items();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const ExportedOutput& output = program.outputs[i];
    if (output.kind == ExportedOutput::Kind::User) add_outputs(lowering, output.name, outputs[i]);
    if (output.kind != ExportedOutput::Kind::Mutation) continue;
    const TensorId target =
        walk.evaluate({.kind = ExportedArgument::Kind::Name, .text = output.name}).handle();
    memory.write(target, to_tensor(lowering.builder(), outputs[i], memory.type_of(target).dtype));
  }

  Positions changed;
  for (const auto& [position, weight] : weights) {
    const Value last = memory.read(weight.first);
    if (last != weight.second) changed.insert(position);
    if (states.contains(position)) {
      lowering.set_state(program.inputs[position].name, last);
    } else if (last != weight.second && is_final) {
      lowering.add_state(program.inputs[position].name, program.inputs[position].weight);
      lowering.set_state(program.inputs[position].name, last);
    }
  }
  return changed;
}

// State must be declared before the model runs, so a rehearsal finds out what it is. Its weights
// are inputs: folding must not hide a write that happens to leave the saved value as it was.
Positions find_states(const ExportedProgram& program) {
  Graph graph;
  Diagnostics diagnostics;
  Builder builder(graph, diagnostics);
  std::map<std::string, Tensor> weights;
  const FrontEndOptions options = {.open_weights = &weights};
  Lowering rehearsal(builder, options);
  return lower_program(rehearsal, program, {}, false);
}

void lower_exported(Lowering& lowering, const ExportedProgram& program) {
  if (program.inputs.size() != program.graph.inputs.size() ||
      program.outputs.size() != program.graph.outputs.size()) {
    throw FormatError("the program's signature does not fit its graph");
  }
  lower_program(lowering, program, lowering.options().state_io ? find_states(program) : Positions(),
                true);
  auto& metadata = lowering.builder().graph().metadata;
  metadata.insert(metadata.end(), program.metadata.begin(), program.metadata.end());
}

}  // namespace

FrontEnd exported_front_end(ExportedProgram program) {
  const auto shared = std::make_shared<const ExportedProgram>(std::move(program));
  return aten_front_end([shared](Lowering& lowering) {
    const std::vector<InputSpec>& specs = lowering.options().inputs;
    specs.empty() ? lower_exported(lowering, *shared)
                  : lower_exported(lowering, respecify(*shared, specs));
  });
}

}  // namespace opcast
