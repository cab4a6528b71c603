// Branches and loops that are decided at run time, as If and Loop.
#pragma once

#include <functional>
#include <optional>

#include "frontends/torchscript/changes.h"

namespace opcast::script {

// Runs both sides and leaves in each slot what the If gives. A side that raises is a guard: the
// other one then runs on its own.
void branch(Machine& machine, Scope& scope, Value condition, const std::function<void()>& yes,
            const std::function<void()>& no);

// `yes() if condition else no()`, where the condition is a Bool or a run-time bool.
Datum choose(Machine& machine, const Arg& condition, const std::function<Datum()>& yes,
             const std::function<Datum()>& no);

// `use` of whichever an Either holds, or of an Optional's payload or None.
Datum by_cases(Machine& machine, const Datum& datum, const std::function<Datum(const Datum&)>& use);

// One iteration. It returns whether to go on.
using LoopBody = std::function<Arg(const Dim& iteration)>;

// A loop's body, built once the forms of what it carries have stopped changing.
struct SettledLoop {
  Picture forms;
  Picture initial;  // descriptions, of the slots that were not in `seed`
  Region region;
  Arg goes_on;
  size_t first_new_cell = 0;
};
// Throws Raised if the first iteration always does.
SettledLoop settle(Machine& machine, Scope& scope, const LoopBody& body, Picture seed = {});

// Runs the body at most `trips` times, if that is not null, starting only if `starts`.
void emit_loop(Machine& machine, Scope& scope, Value trips, const Arg& starts, SettledLoop settled);

// Runs `step` for each index below `count`, in a Loop if it has to be.
void repeat(Machine& machine, const Dim& count, const std::function<void(const Dim&)>& step);

}  // namespace opcast::script
