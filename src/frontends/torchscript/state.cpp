#include "frontends/torchscript/state.h"

#include <algorithm>
#include <set>
#include <utility>

#include "builder/ops.h"
#include "frontends/torchscript/control_flow.h"

namespace opcast::script {
namespace {

// Empty unless the slot is part of the module.
std::string state_name(const StatefulCall& call, const Slot& slot) {
  if (slot.kind == Slot::Kind::Tensor) {
    const auto weight = call.weights.find(slot.tensor());
    return weight == call.weights.end() ? std::string() : weight->second.name;
  }
  if (slot.kind == Slot::Kind::Variable || slot.id >= call.module_cells) return {};
  const std::string& path = call.machine.heap[slot.cell()].path;
  return path.empty() || slot.name.empty() ? path + slot.name : path + "." + slot.name;
}

Picture module_part(const StatefulCall& call, Picture picture) {
  std::erase_if(picture, [&](const auto& entry) { return state_name(call, entry.first).empty(); });
  return picture;
}

std::vector<Leaf> state_leaves(const StatefulCall& call, const Picture& forms) {
  std::vector<Leaf> leaves;
  for (const auto& [slot, form] : forms) collect_leaves(form, state_name(call, slot), leaves);
  return leaves;
}

// A model's calls are the iterations of a loop, and its state is what that loop carries.
SettledLoop settle_calls(const StatefulCall& call, Picture seed) {
  Scope scope;
  const LoopBody body = [&](const Dim&) {
    call.run();
    return Arg(true);
  };
  SettledLoop settled = settle(call.machine, scope, body, std::move(seed));
  settled.forms = module_part(call, std::move(settled.forms));
  return settled;
}

bool remembers_a_size(const Form& form) {
  if (!form.fixed) return std::ranges::any_of(form.parts, remembers_a_size);
  return form.fixed->is(Arg::Kind::Int) && !form.fixed->arg().is_constant_number();
}

// Whether the saved state can be fed like any later one.
bool keeps_its_types(const StatefulCall& call, const Picture& forms) {
  const auto is_irregular = [](const auto& entry) {
    return find_broken(entry.second) != nullptr || remembers_a_size(entry.second);
  };
  const auto is_static = [](const std::optional<Dim>& size) { return size && size->is_static(); };
  return std::ranges::none_of(forms, is_irregular) &&
         std::ranges::all_of(state_leaves(call, forms), [&](const Leaf& leaf) {
           return std::ranges::all_of(leaf.form->shape, is_static);
         });
}

Picture after_first_call(const StatefulCall& call) {
  Scope scope;
  Attempt attempt(call.machine, scope);
  Bookmark bookmark(call.machine.builder);
  call.run();
  if (bookmark.has_refusals()) throw AlreadyRefused();
  Picture forms = module_part(call, attempt.changes(false));
  for (auto& entry : forms) entry.second = portable(std::move(entry.second));
  bookmark.roll_back();
  return forms;
}

// A size that the model remembers is the same in the next call only if a state's shape has it too.
void release_remembered_sizes(Form& form, const Dims& pinned) {
  if (form.fixed && form.fixed->is(Arg::Kind::Int)) {
    for (const Dim& symbol : form.fixed->arg().dim().symbols()) {
      if (std::ranges::find(pinned, symbol) == pinned.end()) form.fixed.reset();
    }
  }
  for (Form& part : form.parts) release_remembered_sizes(part, pinned);
}

Picture steady_forms(const StatefulCall& call) {
  Picture seed = after_first_call(call);
  Dims pinned;
  for (const Leaf& leaf : state_leaves(call, seed)) {
    for (const std::optional<Dim>& size : leaf.form->shape) {
      if (size) pinned.push_back(*size);
    }
  }
  for (auto& entry : seed) release_remembered_sizes(entry.second, pinned);
  Bookmark bookmark(call.machine.builder);
  Picture forms = settle_calls(call, std::move(seed)).forms;
  bookmark.roll_back();
  for (const auto& [slot, form] : forms) {
    if (const std::string* reason = find_broken(form)) {
      decline(cat("the state ", state_name(call, slot), " cannot be an input: ", *reason));
    }
  }
  return forms;
}

Value add_steady_state(Lowering& lowering, const Leaf& leaf) {
  require(leaf.form->kind != Form::Kind::Sequence,
          "a list of tensors that grows from call to call cannot be an input");
  Type type{leaf.form->dtype, {}};
  for (const std::optional<Dim>& size : leaf.form->shape) {
    type.shape.push_back(size ? *size : Dim::symbol(cat(leaf.path, "_", type.shape.size())));
  }
  return lowering.add_state(leaf.path, type);
}

void set_states(const StatefulCall& call, const Picture& forms) {
  Scope scope;
  Attempt attempt(call.machine, scope);
  Picture last;
  for (const auto& [slot, form] : forms) {
    last[slot] = attempt.describe(slot);
    const Form joined = unify(form, last[slot]);
    if (const std::string* reason = find_broken(joined)) Datum::broken(*reason).check_usable();
  }
  const Values values = flatten(call.machine.builder, forms, last);
  const std::vector<Leaf> leaves = state_leaves(call, forms);
  for (size_t i = 0; i < leaves.size(); ++i) {
    call.machine.lowering.set_state(leaves[i].path, values[i]);
  }
}

// Many models create their state in the first call, so that the saved one has other types. A flag
// then chooses between that call and a later one.
Datum run_first_or_later_call(const StatefulCall& call) {
  Machine& machine = call.machine;
  constexpr const char* kStarted = "state_started";
  const Picture forms = steady_forms(call);
  Values states;
  for (const Leaf& leaf : state_leaves(call, forms)) {
    states.push_back(add_steady_state(machine.lowering, leaf));
  }
  const Value started = machine.lowering.add_state(kStarted, Type{DType::Bool, {}});
  Scope scope;
  const auto first_call = [&] { scope.set(kResult, call.run()); };
  const auto later_call = [&] {
    install(scope, forms, machine, states, 0);
    first_call();
  };
  branch(machine, scope, started, later_call, first_call);
  set_states(call, forms);
  machine.lowering.set_state(kStarted, machine.builder.integer(1, DType::Bool));
  return scope.get(kResult);
}

// Whether an attribute was given a new list of the items that it had.
bool is_same_list(const Machine& machine, const Slot& attribute) {
  const Datum* before = machine.heap.originals().at(attribute.cell()).find(Arg(attribute.name));
  const Datum* after = machine.heap[attribute.cell()].find(Arg(attribute.name));
  if (before == nullptr || !before->is(Datum::Kind::Cell) || !after->is(Datum::Kind::Cell))
    return false;
  const Cell& first = machine.heap[before->cell()];
  const Cell& second = machine.heap[after->cell()];
  return second.kind == Cell::Kind::List && second.has_known_items() && !second.broken &&
         std::ranges::equal(first.items, second.items,
                            [](const Datum& a, const Datum& b) { return identical(a, b); });
}

}  // namespace

Datum run_from_saved_state(const StatefulCall& call) {
  Machine& machine = call.machine;
  const Memory::Snapshot start = machine.memory.snapshot();
  machine.heap.begin();
  machine.attribute_uses.clear();
  Datum result = call.run();
  for (const Slot& slot : changed_slots(machine, start)) {
    const std::string name = state_name(call, slot);
    if (name.empty()) continue;
    if (slot.kind == Slot::Kind::Tensor) {
      machine.lowering.add_state(name, call.weights.at(slot.tensor()).saved);
      machine.lowering.set_state(name, machine.memory.read(slot.tensor()));
      continue;
    }
    const auto use = machine.attribute_uses.find({slot.cell(), slot.name});
    if (slot.kind == Slot::Kind::Attribute &&
        (use == machine.attribute_uses.end() || use->second == FirstUse::Overwritten ||
         is_same_list(machine, slot))) {
      continue;
    }
    machine.builder.diagnostics().note(
        NoteKind::State, cat("the model changes ", name,
                             ", which starts from its saved value on "
                             "each call of the file; state_io (--state-io) makes it an input"));
  }
  return result;
}

Datum run_with_state_io(const StatefulCall& call) {
  Machine& machine = call.machine;
  Bookmark bookmark(machine.builder);
  std::optional<SettledLoop> settled;
  try {
    settled = settle_calls(call, {});
  } catch (const AlreadyRefused&) {
    settled.reset();  // Perhaps only for mixing the saved state with later ones.
  }
  if (!settled || !keeps_its_types(call, settled->forms)) {
    bookmark.roll_back();
    return run_first_or_later_call(call);
  }
  const Values saved = flatten(machine.builder, settled->forms, settled->initial);
  Values states;
  for (const Leaf& leaf : state_leaves(call, settled->forms)) {
    const Tensor* initial = saved[states.size()].constant();
    states.push_back(initial != nullptr ? machine.lowering.add_state(leaf.path, *initial)
                                        : add_steady_state(machine.lowering, leaf));
  }
  Scope scope;
  install(scope, settled->forms, machine, states, 0);
  Datum result = call.run();
  set_states(call, settled->forms);
  return result;
}

}  // namespace opcast::script
