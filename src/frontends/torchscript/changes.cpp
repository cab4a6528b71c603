#include "frontends/torchscript/changes.h"

#include <utility>

namespace opcast::script {

std::vector<Slot> changed_slots(Machine& machine, const Memory::Snapshot& start) {
  std::vector<Slot> slots;
  for (const auto& [id, original] : machine.heap.originals()) {
    const Cell& cell = machine.heap[id];
    const auto number = static_cast<uint32_t>(id);
    if (cell.kind != Cell::Kind::Object) {
      slots.push_back({Slot::Kind::Cell, number, {}});
      continue;
    }
    for (size_t i = 0; i < cell.items.size(); ++i) {
      if (i < original.items.size() && identical(cell.items[i], original.items[i])) continue;
      slots.push_back({Slot::Kind::Attribute, number, cell.keys[i].text()});
    }
  }
  for (const TensorId base : machine.memory.written_since(start)) {
    slots.push_back({Slot::Kind::Tensor, static_cast<uint32_t>(base), {}});
  }
  return slots;
}

Attempt::Attempt(Machine& machine, Scope& scope)
    : machine_(machine), scope_(scope), facts_(machine.facts.size()) {
  machine.spend();
  scope.begin();
  machine.regions.push_back(machine.memory.snapshot());
  machine.heap.begin();
}

Attempt::~Attempt() {
  machine_.heap.undo();
  machine_.memory.restore(machine_.regions.back());
  machine_.regions.pop_back();
  machine_.facts.resize(facts_);
  scope_.undo();
}

Picture Attempt::changes(bool with_new) {
  std::vector<Slot> slots = changed_slots(machine_, machine_.regions.back());
  for (const auto& [name, original] : scope_.originals()) {
    const Datum* datum = scope_.find(name);
    if (datum != nullptr && (original ? !identical(*original, *datum) : with_new)) {
      slots.push_back({Slot::Kind::Variable, 0, name});
    }
  }
  Picture picture;
  for (const Slot& slot : slots) picture[slot] = describe(slot);
  return picture;
}

Form Attempt::describe(const Slot& slot) {
  if (slot.kind == Slot::Kind::Variable) return script::describe(machine_, scope_.get(slot.name));
  if (slot.kind == Slot::Kind::Cell) return describe_contents(machine_, slot.cell());
  if (slot.kind == Slot::Kind::Tensor) return describe_contents(machine_, slot.tensor());
  const Datum* attribute = machine_.heap[slot.cell()].find(Arg(slot.name));
  return attribute == nullptr ? Form() : script::describe(machine_, *attribute);
}

Bookmark::Bookmark(Builder& builder)
    : builder_(builder),
      checkpoint_(builder.checkpoint()),
      refusals_(builder.diagnostics().refusals.size()) {}

void Bookmark::roll_back() {
  builder_.roll_back(checkpoint_);
  builder_.diagnostics().refusals.resize(refusals_);
}

Types leaf_types(Builder& b, const Picture& forms) {
  std::vector<Leaf> leaves;
  for (const auto& [slot, form] : forms) collect_leaves(form, {}, leaves);
  Types types;
  for (const Leaf& leaf : leaves) types.push_back(leaf_type(b, *leaf.form));
  return types;
}

Values flatten(Builder& b, const Picture& forms, const Picture& descriptions) {
  Values values;
  for (const auto& [slot, form] : forms) flatten(b, form, descriptions.at(slot), values);
  return values;
}

void install(Scope& scope, const Picture& forms, Machine& machine, Values leaves,
             size_t first_new_cell) {
  // A write puts the tensors that may share its buffer in doubt, so the writes, which come last in
  // `leaves`, are done first: the data rebuilt below hold what they did after those writes.
  auto end = leaves.end();
  for (auto entry = forms.rbegin(); entry != forms.rend(); ++entry) {
    const auto& [slot, form] = *entry;
    if (slot.kind != Slot::Kind::Tensor) break;
    if (form.kind == Form::Kind::Tensor) {
      machine.memory.write(slot.tensor(), *--end);
    } else {
      machine.memory.put_in_doubt(slot.tensor());
    }
  }
  Rebuilder rebuilder(machine, std::move(leaves), first_new_cell);
  for (const auto& [slot, form] : forms) {
    if (slot.kind == Slot::Kind::Variable) {
      scope.set(slot.name, rebuilder.datum(form));
    } else if (slot.kind == Slot::Kind::Attribute) {
      Datum attribute = rebuilder.datum(form);
      machine.heap.change(slot.cell()).set(Arg(slot.name), std::move(attribute));
    } else if (slot.kind == Slot::Kind::Cell) {
      machine.heap.replace(slot.cell(), rebuilder.contents(form));
    }
  }
}

}  // namespace opcast::script
