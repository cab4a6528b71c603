// Algorithms that take a number of like steps.
#pragma once

#include <functional>

#include "builder/ops.h"

namespace opcast {

// Applies `step` to the state `count` times, with the int64 scalars 0, 1, ... A few static steps
// are written out, so that they need no Loop.
using IterationStep = std::function<Values(Value index, const Values& state)>;
Values iterate(const Dim& count, const Values& state, const IterationStep& step);

// Whether any element is true, as a scalar.
Value any_of(Value mask);

}  // namespace opcast
