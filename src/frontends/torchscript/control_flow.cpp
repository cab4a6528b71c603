#include "frontends/torchscript/control_flow.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "aten/promotion.h"
#include "builder/ops.h"

namespace opcast::script {
namespace {

struct Side {
  Value condition;
  bool holds = false;
  Region region;
  Picture picture;
  Heap::Cells cells;  // the older ones that it changed, as it left them
  std::optional<Raised> raised;
};

Side build_side(Machine& machine, Scope& scope, Value condition, bool holds,
                const std::function<void()>& body) {
  constexpr size_t kStepsOfASide = 100;  // for recording and merging what it changes
  machine.spend(kStepsOfASide);
  Side side;
  side.condition = condition;
  side.holds = holds;
  side.region = machine.builder.region({}, [&](const Values&) {
    Attempt attempt(machine, scope);
    const Bookmark bookmark(machine.builder);
    machine.assume(condition, holds);
    try {
      body();
      side.picture = attempt.changes(true);
      for (const auto& entry : machine.heap.originals()) {
        side.cells[entry.first] = machine.heap[entry.first];
      }
    } catch (const Raised& raised) {
      // What was refused was also skipped, which may be the only reason for raising.
      if (bookmark.has_refusals()) throw AlreadyRefused();
      side.raised = raised;
    }
    return Values();
  });
  return side;
}

// Describes, as `side` left them, the slots that only the other side changed.
void describe_the_rest(Machine& machine, Scope& scope, Side& side, const Picture& other) {
  machine.builder.extend(side.region, [&] {
    Attempt attempt(machine, scope);
    machine.assume(side.condition, side.holds);
    for (const auto& [id, cell] : side.cells) machine.heap.replace(id, cell);
    for (const auto& [slot, form] : side.picture) {
      if (slot.kind != Slot::Kind::Tensor) continue;
      if (form.leaf.is_none()) {
        machine.memory.put_in_doubt(slot.tensor());
      } else {
        machine.memory.write(slot.tensor(), form.leaf.tensor());
      }
    }
    for (const auto& [slot, form] : other) {
      const bool exists = slot.kind != Slot::Kind::Variable || scope.find(slot.name) != nullptr;
      if (exists && !side.picture.contains(slot)) side.picture[slot] = attempt.describe(slot);
    }
  });
}

// PyTorch turns `return` and `break` into flags, which are mostly the condition again.
Value as_condition(Value condition, Value yes, Value no) {
  if (yes.type() != Type{DType::Bool, {}} || !yes.constant() || !no.constant()) return {};
  const bool if_true = constant_number(yes) != 0.0;
  if (if_true == (constant_number(no) != 0.0)) return {};
  return if_true ? condition : logical_not(condition);
}

Values emit_if(Builder& b, Value condition, const Picture& forms, Side& yes, Side& no) {
  Values from_yes, from_no;
  b.extend(yes.region, [&] { from_yes = flatten(b, forms, yes.picture); });
  b.extend(no.region, [&] { from_no = flatten(b, forms, no.picture); });
  const Types all_types = leaf_types(b, forms);
  Values leaves;
  Types types;
  for (size_t i = 0; i < all_types.size(); ++i) {
    leaves.push_back(as_condition(condition, from_yes[i], from_no[i]));
    if (leaves.back()) continue;
    yes.region.results.push_back(from_yes[i]);
    no.region.results.push_back(from_no[i]);
    types.push_back(all_types[i]);
  }
  if (types.empty()) return leaves;
  const Values results =
      b.emit_typed(Op::If, {condition}, {}, types, {std::move(yes.region), std::move(no.region)});
  auto result = results.begin();
  for (Value& leaf : leaves) {
    if (!leaf) leaf = *result++;
  }
  return leaves;
}

Types loop_parameters(Builder& b, const Picture& forms) {
  Types parameters = leaf_types(b, forms);
  parameters.insert(parameters.begin(), {Type{DType::I64, {}}, Type{DType::Bool, {}}});
  return parameters;
}

// Builds the body once for the forms so far, and returns how it leaves their slots and any others.
Picture try_iteration(Machine& machine, Scope& scope, const LoopBody& body, SettledLoop& settled) {
  Builder& b = machine.builder;
  Picture after;
  const Bookmark bookmark(b);
  settled.region = b.region(loop_parameters(b, settled.forms), [&](const Values& values) {
    Attempt attempt(machine, scope);
    try {
      install(scope, settled.forms, machine, Values(values.begin() + 2, values.end()),
              settled.first_new_cell);
      settled.goes_on = body(b.as_dim(values[0], {0, Interval::kMax}));
      after = attempt.changes(false);
      for (const auto& entry : settled.forms) {
        if (!after.contains(entry.first)) after[entry.first] = attempt.describe(entry.first);
      }
    } catch (const Raised&) {
      if (bookmark.has_refusals()) throw AlreadyRefused();
      throw;
    }
    return Values();
  });
  return after;
}

struct Sketched {
  Picture after;
  bool is_rough = false;  // because a loop inside did not settle
};

// A loop's first try is thrown away, unless it changes nothing. So the loops inside get one try
// each, where settling them all would double the work at each level of nesting. Gives nothing if
// such a rough try cannot be relied on.
std::optional<Sketched> sketch_iteration(Machine& machine, Scope& scope, const LoopBody& body,
                                         SettledLoop& settled) {
  using Sketch = Machine::Sketch;
  Bookmark bookmark(machine.builder);
  machine.sketch = Sketch::Allowed;
  Picture after;
  std::exception_ptr failure;
  try {
    after = try_iteration(machine, scope, body, settled);
  } catch (const Declined&) {
    failure = std::current_exception();
  } catch (const AlreadyRefused&) {
    failure = std::current_exception();
  } catch (const Raised&) {
    failure = std::current_exception();
  }
  if (std::exchange(machine.sketch, Sketch::Off) != Sketch::Used) {
    if (failure) std::rethrow_exception(failure);
    return Sketched{std::move(after)};
  }
  const auto is_broken = [](const auto& entry) { return find_broken(entry.second) != nullptr; };
  if (!failure && !bookmark.has_refusals() && std::ranges::none_of(after, is_broken))
    return Sketched{std::move(after), true};
  bookmark.roll_back();
  return std::nullopt;
}

// Stands for the body of a loop inside a sketch, where only the types of its results matter.
void pass_through(Builder& b, SettledLoop& settled) {
  settled.region = b.region(loop_parameters(b, settled.forms), [](const Values& values) {
    return Values(values.begin() + 1, values.end());
  });
}

// An early try may be refused only because it takes the initial values for constants.
void forget_refused(Form& form) {
  if (form.kind == Form::Kind::Broken && form.reason.empty()) form = Form();
  for (Form& part : form.parts) forget_refused(part);
}

}  // namespace

void branch(Machine& machine, Scope& scope, Value condition, const std::function<void()>& yes,
            const std::function<void()>& no) {
  Builder& b = machine.builder;
  const OriginPtr origin = b.origin();
  const size_t first_new_cell = machine.heap.size();
  Bookmark bookmark(b);
  Side first = build_side(machine, scope, condition, true, yes);
  Side second = first.raised ? Side() : build_side(machine, scope, condition, false, no);
  if (first.raised || second.raised) {
    bookmark.roll_back();
    machine.add_guard(first.raised ? *first.raised : *second.raised);
    machine.assume(condition, !first.raised);
    (first.raised ? no : yes)();
    return;
  }
  b.set_origin(origin);
  describe_the_rest(machine, scope, first, second.picture);
  describe_the_rest(machine, scope, second, first.picture);
  Picture forms;
  for (auto& [slot, form] : first.picture) {
    const auto other = second.picture.find(slot);
    if (other == second.picture.end()) continue;
    const bool is_name = slot.kind == Slot::Kind::Variable || slot.kind == Slot::Kind::Attribute;
    forms[slot] = is_name ? separate(form, other->second) : unify(form, other->second);
  }
  install(scope, forms, machine, emit_if(b, condition, forms, first, second), first_new_cell);
}

Datum choose(Machine& machine, const Arg& condition, const std::function<Datum()>& yes,
             const std::function<Datum()>& no) {
  if (condition.is(Arg::Kind::Bool)) return condition.boolean() ? yes() : no();
  const Machine::Descent descent(machine);
  Scope scope;
  branch(
      machine, scope, condition.tensor(), [&] { scope.set("", yes()); },
      [&] { scope.set("", no()); });
  return scope.get("");
}

Datum by_cases(Machine& machine, const Datum& datum,
               const std::function<Datum(const Datum&)>& use) {
  const Data& parts = datum.items();
  return choose(
      machine, machine.truth(parts[0]), [&] { return use(parts[1]); },
      [&] { return use(datum.is(Datum::Kind::Maybe) ? Datum() : parts[2]); });
}

// Forms only ever get more general, and have finitely many steps to take, so this ends.
SettledLoop settle(Machine& machine, Scope& scope, const LoopBody& body, Picture seed) {
  Builder& b = machine.builder;
  const OriginPtr origin = b.origin();
  const Memory::Snapshot start = machine.memory.snapshot();
  SettledLoop settled;
  settled.first_new_cell = machine.heap.size();
  settled.forms = std::move(seed);
  const bool is_in_sketch = machine.sketch != Machine::Sketch::Off;
  for (bool may_sketch = !is_in_sketch && settled.forms.empty();; may_sketch = false) {
    Bookmark bookmark(b);
    std::optional<Sketched> sketch;
    if (may_sketch) sketch = sketch_iteration(machine, scope, body, settled);
    Picture after =
        sketch ? std::move(sketch->after) : try_iteration(machine, scope, body, settled);
    // A write also puts in doubt the tensors of earlier tries, which no longer exist.
    std::erase_if(after, [&](const auto& entry) {
      const Slot& slot = entry.first;
      return slot.kind == Slot::Kind::Tensor && machine.memory.is_newer(slot.tensor(), start);
    });
    if (bookmark.has_refusals()) {
      for (auto& entry : after) forget_refused(entry.second);
    }
    b.set_origin(origin);
    bool stable = after.size() == settled.forms.size() && !(sketch && sketch->is_rough);
    for (auto& [slot, form] : settled.forms) {
      Form joined = unify(form, after.at(slot));
      stable = stable && same_layout(machine, start, form, joined);
      form = std::move(joined);
    }
    if (stable && bookmark.has_refusals()) throw AlreadyRefused();
    if (stable) {
      b.extend(settled.region, [&] {
        Values results = flatten(b, settled.forms, after);
        results.insert(results.begin(), to_tensor(b, settled.goes_on));
        settled.region.results = std::move(results);
      });
      return settled;
    }
    bookmark.roll_back();
    Attempt attempt(machine, scope);
    for (const auto& [slot, form] : after) {
      if (settled.forms.contains(slot)) continue;
      settled.initial[slot] = attempt.describe(slot);
      settled.forms[slot] = unify(settled.initial[slot], form);
    }
    if (is_in_sketch) {
      machine.sketch = Machine::Sketch::Used;
      settled.goes_on = false;
      pass_through(b, settled);
      return settled;
    }
  }
}

void emit_loop(Machine& machine, Scope& scope, Value trips, const Arg& starts,
               SettledLoop settled) {
  Builder& b = machine.builder;
  const auto is_true = [](const Arg& flag) { return flag.is(Arg::Kind::Bool) && flag.boolean(); };
  require(trips || !is_true(settled.goes_on), "this loop never ends",
          "give it a condition that can become false");
  Values inputs = flatten(b, settled.forms, settled.initial);
  Values results;
  if (!inputs.empty()) {
    inputs.insert(inputs.begin(), {trips, to_tensor(b, starts)});
    results = b.emit_typed(Op::Loop, std::move(inputs), {}, leaf_types(b, settled.forms),
                           {std::move(settled.region)});
  }
  install(scope, settled.forms, machine, std::move(results), settled.first_new_cell);
}

void repeat(Machine& machine, const Dim& count, const std::function<void(const Dim&)>& step) {
  const LoopBody body = [&](const Dim& index) {
    machine.spend(20);
    step(index);
    return Arg(true);
  };
  if (count.is_static()) {
    for (int64_t i = 0; i < count.value(); ++i) body(i);
    return;
  }
  Scope scope;
  emit_loop(machine, scope, machine.builder.size(count), true, settle(machine, scope, body));
}

}  // namespace opcast::script
