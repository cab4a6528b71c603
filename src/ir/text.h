// The IR as text, for dumps and tests:
//
//   graph(%x: float32[batch,4]) {
//     %0: float32[] = Constant() {value=float32[](2)}
//     %1: float32[batch,4] = Mul(%x, %0)
//     %2: float32[4,batch] = Transpose(%1) {perm=[1,0]}
//     return %2 as "y"
//   }
//
// An omitted operand is `_`. Regions follow their node as `(parameters) { ... return ... }`.
// A name follows its label (`%0 "fc.bias": ...`), and contents follow the type (`is [batch,4]`).
// Lists other than of integers are written `floats[..]`, `strings[..]` and `dims[..]`.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "ir/graph.h"

namespace opcast {

std::string print_graph(const Graph& graph);
// Throws FormatError, naming the line.
std::unique_ptr<Graph> parse_graph(std::string_view text);

}  // namespace opcast
