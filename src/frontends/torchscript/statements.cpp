#include <algorithm>

#include "frontends/torchscript/interpreter.h"
#include "frontends/torchscript/lists.h"

namespace opcast::script {
namespace {

// Each doubles the code that follows it.
constexpr int kMostOpenBranches = 3;

bool calls(const Statement& statement, std::string_view function) {
  return statement.value.kind == Expression::Kind::Call &&
         dotted_name(statement.value.operands[0]) == function;
}

bool is_raise(const Statement& statement) { return calls(statement, "ops.prim.RaiseException"); }

// `if not self.warned: warnings.warn(...); self.warned = True`, which is no state of the model's.
bool only_warns_once(const Statement& statement) {
  const Block& body = statement.body;
  return body.size() == 2 && statement.otherwise.empty() && calls(body[0], "torch.warn") &&
         body[1].target && body[1].target->kind == Expression::Kind::Attribute &&
         dotted_name(body[1].value) == "True" &&
         body[1].target->text.find("warn") != std::string::npos;
}

// The condition of an Either that `expression` reads, or null. Modules can wait until their call.
Value undecided_in(const Machine& machine, const Scope& scope, const Expression& expression) {
  const Datum* found =
      expression.kind == Expression::Kind::Name ? scope.find(expression.text) : nullptr;
  if (found != nullptr) {
    const Datum datum = machine.refined(*found);
    if (!datum.is(Datum::Kind::Either)) return {};
    const Cell* object = machine.cell_of(datum.items()[1], Cell::Kind::Object);
    return object != nullptr && object->type->base == "Module" ? Value()
                                                               : datum.items()[0].arg().tensor();
  }
  for (const Expression& operand : expression.operands) {
    if (const Value condition = undecided_in(machine, scope, operand)) return condition;
  }
  return {};
}

void collect_names(const Expression& target, Strings& into) {
  if (target.kind == Expression::Kind::Name) into.push_back(target.text);
  if (target.kind != Expression::Kind::Tuple) return;
  for (const Expression& item : target.operands) collect_names(item, into);
}

// Autocast is applied by a pass of PyTorch's executor, so the code does not show its casts.
void check_not_autocast(const Cell& manager) {
  if (manager.type->name.find("autocast") == std::string::npos) return;
  const Datum* enabled = manager.find(Arg("_enabled"));
  const Datum* device = manager.find(Arg("device"));
  if (enabled == nullptr || device == nullptr) return;
  require(!enabled->arg().boolean() || device->text() != "cpu",
          "autocast inside scripted code is not supported", "trace the model, or cast explicitly");
}

}  // namespace

// A statement that is refused is skipped, so that one run finds every refusal.
void Interpreter::execute(Frame& frame, Statements block) {
  const Machine::Descent descent(machine_);
  for (; !block.empty(); block = block.subspan(1)) {
    const Statement& statement = block.front();
    frame.line = statement.line;
    frame.offset = statement.offset;
    try {
      if (machine_.has_eithers && execute_by_cases(frame, block)) return;
      execute(frame, statement);
    } catch (const Declined& declined) {
      machine_.refuse(declined);
      mark_refused(frame, statement);
    } catch (const AlreadyRefused&) {
      mark_refused(frame, statement);
    }
  }
}

// If the first statement reads an Either, each case gets its own copy of the block, at the end of
// which the types may agree again.
bool Interpreter::execute_by_cases(Frame& frame, Statements block) {
  const Expression& value = block.front().value;
  if (value.kind == Expression::Kind::Name || frame.open_branches == kMostOpenBranches)
    return false;
  const Value condition = undecided_in(machine_, frame.scope, value);
  if (!condition) return false;
  const auto run = [&] { execute(frame, block); };
  ++frame.open_branches;
  branch(machine_, frame.scope, condition, run, run);
  --frame.open_branches;
  return true;
}

void Interpreter::execute(Frame& frame, const Statement& statement) {
  if (statement.value.kind != Expression::Kind::Call) locate(frame, statement.offset);
  switch (statement.kind) {
    case Statement::Kind::Assign:
      return assign(frame, *statement.target, evaluate_assigned(frame, statement));
    case Statement::Kind::Evaluate:
      evaluate(frame, statement.value);
      return;
    case Statement::Kind::Return:
      frame.scope.set(kResult, evaluate(frame, statement.value));
      return;
    case Statement::Kind::If:
      return execute_if(frame, statement);
    case Statement::Kind::For:
    case Statement::Kind::While:
      return execute_loop(frame, statement);
    case Statement::Kind::With:
      return execute_with(frame, statement);
  }
}

// `a, b = x.chunk(2)` says how many pieces there are, which spares a sequence.
Datum Interpreter::evaluate_assigned(Frame& frame, const Statement& statement) {
  const Expression& value = statement.value;
  if (statement.target->kind != Expression::Kind::Tuple || !calls(statement, "torch.chunk")) {
    return evaluate(frame, value);
  }
  NamedArgs arguments;
  for (const Expression& operand : std::span(value.operands).subspan(1)) {
    arguments.emplace_back("", evaluate(frame, operand).arg());
  }
  locate(frame, value.offset);
  return machine_.call("aten::chunk", arguments);
}

void Interpreter::execute_if(Frame& frame, const Statement& statement) {
  if (only_warns_once(statement)) return;
  const Arg condition = machine_.truth(evaluate(frame, statement.value));
  if (condition.is(Arg::Kind::Bool)) {
    return execute(frame, condition.boolean() ? statement.body : statement.otherwise);
  }
  const bool then_raises = std::ranges::any_of(statement.body, is_raise);
  if (then_raises || std::ranges::any_of(statement.otherwise, is_raise)) {
    machine_.add_guard({"", machine_.builder.origin()});
    machine_.assume(condition.tensor(), !then_raises);
    return execute(frame, then_raises ? statement.otherwise : statement.body);
  }
  branch(
      machine_, frame.scope, condition.tensor(), [&] { execute(frame, statement.body); },
      [&] { execute(frame, statement.otherwise); });
}

void Interpreter::execute_with(Frame& frame, const Statement& statement) {
  const Datum manager = evaluate(frame, statement.value);
  if (const Cell* object = machine_.cell_of(manager, Cell::Kind::Object)) {
    check_not_autocast(*object);
  }
  const Datum entered = call_method(manager, "__enter__", {});
  if (statement.target) assign(frame, *statement.target, entered);
  execute(frame, statement.body);
  call_method(manager, "__exit__", Data(3));
}

void Interpreter::assign(Frame& frame, const Expression& target, const Datum& value) {
  if (target.kind == Expression::Kind::Name) {
    if (frame.scope.find(target.text) == nullptr) frame.born.push_back(target.text);
    frame.scope.set(target.text, value);
  } else if (target.kind == Expression::Kind::Tuple) {
    const Data items = unpack(machine_, value, target.operands.size());
    for (size_t i = 0; i < items.size(); ++i) assign(frame, target.operands[i], items[i]);
  } else {
    require(target.kind == Expression::Kind::Attribute, "this kind of assignment is not supported");
    const Datum owner = evaluate(frame, target.operands[0]);
    owner.check_usable();
    require(machine_.cell_of(owner, Cell::Kind::Object) != nullptr,
            "only an object's attribute can be assigned");
    if (machine_.regions.empty()) {
      machine_.attribute_uses.try_emplace({owner.cell(), target.text}, FirstUse::Overwritten);
    }
    machine_.heap.change(owner.cell()).set(Arg(target.text), value);
  }
}

void Interpreter::mark_refused(Frame& frame, const Statement& statement) {
  Strings names;
  if (statement.target) collect_names(*statement.target, names);
  if (statement.kind == Statement::Kind::Return) names.emplace_back(kResult);
  for (const std::string& name : names) frame.scope.set(name, Datum::broken());
  for (const Statement& inner : statement.body) mark_refused(frame, inner);
  for (const Statement& inner : statement.otherwise) mark_refused(frame, inner);
}

}  // namespace opcast::script
