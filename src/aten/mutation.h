// The functional ops behind in-place and out= ops.
#pragma once

#include "aten/schema.h"

namespace opcast {

// add_, __iand__: it writes its first argument, and nothing else.
bool is_in_place(const Schema& schema);
// add.out: it writes keyword arguments, and nothing else.
bool is_out_variant(const Schema& schema);

// The op that returns what `schema` writes, taking its arguments less the outputs. Null if none.
const Schema* functional_form(const Schema& schema);

}  // namespace opcast
