// Where a call puts each result: in an operand itself, in a view of one, or in new memory.
#pragma once

#include <optional>
#include <vector>

#include "aten/exported_program.h"
#include "aten/memory.h"
#include "aten/rule.h"

namespace opcast {

// `result` with a handle in place of each tensor. `handles` are the call's arguments as the front
// end gave them, and `recorded` is null or what capture saw the call return.
Arg place_results(Memory& memory, const Call& call, const Args& handles, const Arg& result,
                  const ExportedValue* recorded);

// The order of the axes in a memory format, of which None is the contiguous one. Absent if the
// format is not for this rank.
std::optional<Ints> format_order(const Arg& format, int64_t rank);

std::vector<TensorId> handles_in(const Arg& argument);

}  // namespace opcast
