// A PyTorch call that is kept whole, as an Op::Opaque node. Besides the attributes that
// driver/opaque.h lists, it has those that a bundle needs to run it:
//
//   arguments  a JSON list of [name, value]; the name is empty where the schema has none. A value
//              is null, a bool, an int, a string, a list, {"float": "0.5"}, {"complex": ["0",
//              "1"]}, {"dtype": "int64"}, {"operand": i} for a tensor, or {"item": i} for the
//              Python scalar that a 0-d operand holds. Devices, layouts and memory formats are
//              strings.
//   types      the schema's type for each argument, such as "Device"
//   writes     the operands that the call changes. It runs on copies of them, which follow its
//              own results (flattened, without the Nones, scalars as 0-d tensors) as outputs.
#pragma once

#include <string>
#include <vector>

#include "aten/exported_program.h"
#include "aten/rule.h"

namespace opcast {

struct OpaqueResult {
  Arg result;      // as a rule would return it
  Values written;  // the new value of each tensor that the schema marks as written
};

OpaqueResult emit_opaque_call(const Call& call, const std::vector<ExportedValue>& results,
                              const std::string& reason, const std::string& advice);

// The types of what a rule returned, in the form that capture records them.
std::vector<ExportedValue> describe_results(const Schema& schema, const Arg& result);

}  // namespace opcast
