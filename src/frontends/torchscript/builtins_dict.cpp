// Dicts, whose keys are known at compile time.
#include "frontends/torchscript/builtins.h"
#include "frontends/torchscript/control_flow.h"
#include "frontends/torchscript/lists.h"

namespace opcast::script {
namespace {

Datum remove_entry(const Invocation& call, const Cell& dict) {
  const Datum* found = dict.find(call[1]);
  if (found == nullptr) {
    if (call.size() < 3) call.machine.raise("KeyError");
    return call[2];
  }
  Datum removed = *found;
  const auto position = found - dict.items.data();
  Cell& changed = call.machine.heap.change(call[0].cell());
  changed.items.erase(changed.items.begin() + position);
  changed.keys.erase(changed.keys.begin() + position);
  return removed;
}

Datum from_pairs(const Invocation& call) {
  Cell dict = Cell::of(Cell::Kind::Dict);
  for (const Datum& pair : call.size() == 0 ? Data() : call.machine.items(call[0])) {
    require(pair.items().size() == 2, "dict() takes pairs");
    call.machine.spend(dict.keys.size() / 16);
    dict.set(pair.items()[0], pair.items()[1]);
  }
  return call.machine.heap.add(std::move(dict));
}

// For a number that is known only at run time.
Datum look_up(const Invocation& call, const Cell& dict) {
  Machine& machine = call.machine;
  Arg found = false;
  Dim position = 0;
  for (int64_t i = 0; i < std::ssize(dict.keys); ++i) {
    const Arg matches = equals(machine, dict.keys[static_cast<size_t>(i)], call[1]);
    found = machine.compute("or_", {found, matches});
    position = position + i * machine.compute("int", {matches}).dim();
  }
  if (call.name == "__contains__") return found;
  const Datum items = Datum::tuple(dict.items);
  const auto item = [&] { return item_at(machine, items, position); };
  return call.name == "get" ? choose(machine, found, item, [&] { return call.optional(2); })
                            : item();
}

}  // namespace

std::optional<Datum> call_on_dict(const Invocation& call) {
  Machine& machine = call.machine;
  const Cell* dict = call.size() == 0 ? nullptr : machine.cell_of(call[0], Cell::Kind::Dict);
  if (dict == nullptr) return call.name == "dict" ? std::optional(from_pairs(call)) : std::nullopt;
  machine.spend(dict->keys.size() / 16);
  const auto change = [&]() -> Cell& { return machine.heap.change(call[0].cell()); };
  if (call.name == "len") return Arg(std::ssize(dict->keys));
  if (call.name == "keys") return machine.list(dict->keys);
  if (call.name == "values") return machine.list(dict->items);
  if (call.name == "items") {
    Data pairs;
    for (size_t i = 0; i < dict->keys.size(); ++i) {
      pairs.push_back(Datum::tuple({dict->keys[i], dict->items[i]}));
    }
    return machine.list(std::move(pairs));
  }
  if (call.is({"copy", "dict"})) {
    return machine.heap.add(Cell::of(Cell::Kind::Dict, dict->items, dict->keys));
  }
  if (call.is({"__contains__", "__getitem__", "get"}) && call[1].is_number() &&
      !call[1].arg().is_constant_number()) {
    return look_up(call, *dict);
  }
  if (call.name == "__contains__") return Arg(dict->find(call[1]) != nullptr);
  if (call.is({"__getitem__", "get", "setdefault"})) {
    if (const Datum* found = dict->find(call[1])) return *found;
    if (call.name == "__getitem__") machine.raise("KeyError");
    if (call.name == "setdefault") change().set(call[1], call[2]);
    return call.optional(2);
  }
  if (call.is({"pop", "Delete"})) return remove_entry(call, *dict);
  if (call.name == "_set_item") {
    change().set(call[1], call[2]);
  } else if (call.name == "clear") {
    machine.heap.replace(call[0].cell(), Cell::of(Cell::Kind::Dict));
  } else if (call.name == "update") {
    const Cell other = machine.heap[call[1].cell()];
    machine.spend(other.keys.size() * (dict->keys.size() + other.keys.size()) / 16);
    for (size_t i = 0; i < other.keys.size(); ++i) change().set(other.keys[i], other.items[i]);
  } else {
    decline("this operation on a dict is not supported");
  }
  return Datum();
}

}  // namespace opcast::script
