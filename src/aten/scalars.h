// Python's arithmetic on ints, floats and bools, whether constant, symbolic or known at run time.
#pragma once

#include <string_view>

#include "aten/arg.h"
#include "builder/builder.h"

namespace opcast {

// `name` is from Python's builtins or its operator and math modules ("add", "floordiv", "eq",
// "and_", "not_", "ceil", "sqrt", "min", "int"), or torch's "sym_" form of one. Declines on others.
Arg scalar_operation(Builder& b, std::string_view name, const Args& operands);

}  // namespace opcast
