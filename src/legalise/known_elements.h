// What can be said of a tensor that is made from constants, as most attention masks are.
#pragma once

#include "ir/graph.h"

namespace opcast {

// False only if `x` is made by moving and choosing among constants, none of which holds `number`.
bool may_hold(Value x, double number);
// This also looks through sums, such as a table of biases plus a padding mask.
bool may_hold_minus_infinity(Value x);

}  // namespace opcast
