// Reads size expressions.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "symbolic/dim.h"

namespace opcast {

// Takes infix ("2*s0 + s1//2"), sympy's srepr, and what `to_string` prints. `symbol` supplies each
// name's symbol. Throws FormatError on anything that is not integer arithmetic.
Dim parse_dim(std::string_view text, const std::function<Dim(const std::string&)>& symbol);

}  // namespace opcast
