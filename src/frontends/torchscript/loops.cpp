// When a loop is unrolled, and when it becomes a Loop.
#include <algorithm>

#include "frontends/torchscript/interpreter.h"

namespace opcast::script {
namespace {

// A loop whose length is known stays unrolled unless it is both longer and larger than this.
constexpr int64_t kUnrolledTrips = 32;
constexpr int64_t kUnrolledNodes = 1000;

int64_t working_nodes(const std::vector<Node*>& nodes) {
  return std::ranges::count_if(nodes, [](const Node* node) { return node->op != Op::Constant; });
}

}  // namespace

void Interpreter::execute_loop(Frame& frame, const Statement& statement) {
  Builder& b = machine_.builder;
  const Datum head = evaluate(frame, statement.value);
  std::optional<Dim> trips;
  if (statement.kind == Statement::Kind::For) trips = head.arg().dim();
  if (trips && known_le(*trips, 0)) return;
  Arg goes_on = trips ? Arg(true) : machine_.truth(head);
  bool may_roll = true;
  int64_t nodes = 0;
  for (int64_t index = 0;; ++index) {
    if (!goes_on.is(Arg::Kind::Bool) || (trips && !trips->is_static())) {
      if (try_rolled(frame, statement, index, trips, goes_on, true)) return;
      if (first_iteration_sets_types(frame, statement, index, trips)) {
        if (!goes_on.is(Arg::Kind::Bool) || (trips && !known_lt(index, *trips))) {
          locate(frame, statement.offset);
          b.note(NoteKind::Capture,
                 "this loop's first iteration changes the types of its variables, so the file "
                 "always runs it at least once");
        }
        goes_on = iterate(frame, statement, index++);
      }
      try_rolled(frame, statement, index, trips, goes_on, false);
      return;
    }
    if (!goes_on.boolean() || (trips && index == trips->value())) return;
    const int64_t length = trips ? trips->value() : index;
    if (may_roll && nodes > 0 && length > kUnrolledTrips &&
        length > kUnrolledNodes * index / nodes) {
      if (try_rolled(frame, statement, index, trips, goes_on, true)) return;
      may_roll = false;
    }
    const Builder::Checkpoint start = b.checkpoint();
    goes_on = iterate(frame, statement, index);
    nodes += working_nodes(b.nodes_since(start));
  }
}

Arg Interpreter::iterate(Frame& frame, const Statement& statement, const Dim& index) {
  const bool is_for = statement.kind == Statement::Kind::For;
  const size_t outer_variables = frame.born.size();
  machine_.spend(20);
  if (is_for) assign(frame, *statement.target, Arg(index));
  execute(frame, statement.body);
  // Left in scope, the body's own variables would look as if they had to be carried.
  for (; frame.born.size() > outer_variables; frame.born.pop_back()) {
    frame.scope.erase(frame.born.back());
  }
  return is_for ? Arg(true) : machine_.truth(evaluate(frame, statement.value));
}

// As when a result starts as torch.empty(0) and grows into a matrix. Leaves no trace.
bool Interpreter::first_iteration_sets_types(Frame& frame, const Statement& statement,
                                             int64_t first, const std::optional<Dim>& trips) {
  Bookmark bookmark(machine_.builder);
  bool settles = false;
  try {
    const Attempt attempt(machine_, frame.scope);
    const Arg goes_on = iterate(frame, statement, first);
    settles =
        !bookmark.has_refusals() && try_rolled(frame, statement, first + 1, trips, goes_on, true);
  } catch (const Raised&) {
    settles = false;
  } catch (const AlreadyRefused&) {
    settles = false;
  }
  bookmark.roll_back();
  return settles;
}

// Makes a Loop of the iterations from `first` on. If it `can_unroll`, anything that a Loop cannot
// express leaves no trace, and gives false.
bool Interpreter::try_rolled(Frame& frame, const Statement& statement, int64_t first,
                             const std::optional<Dim>& trips, const Arg& starts, bool can_unroll) {
  Builder& b = machine_.builder;
  Bookmark bookmark(b);
  std::optional<SettledLoop> settled;
  try {
    settled = settle(machine_, frame.scope,
                     [&](const Dim& index) { return iterate(frame, statement, index + first); });
  } catch (const Raised& raised) {
    if (!can_unroll) machine_.add_guard(raised);
  } catch (const AlreadyRefused&) {
    if (!can_unroll) throw;
  } catch (const Declined&) {
    if (!can_unroll) throw;
  }
  const auto is_broken = [](const auto& entry) { return find_broken(entry.second) != nullptr; };
  if (!settled || (can_unroll && std::ranges::any_of(settled->forms, is_broken))) {
    bookmark.roll_back();
    return false;
  }
  const Value count = trips ? b.size(max(*trips - first, 0)) : Value();
  emit_loop(machine_, frame.scope, count, starts, std::move(*settled));
  return true;
}

}  // namespace opcast::script
