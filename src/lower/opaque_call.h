// A PyTorch call that is kept whole, as an Op::Torch node. It is refused, run by PyTorch, or
// written as a custom node. Its attributes:
//
//   op         "aten::topk"
//   arguments  a JSON list of [name, value]; the name is empty where the schema has none. A value
//              is null, a bool, an int, a string, a list, {"float": "0.5"}, {"complex": ["0",
//              "1"]},
//              {"dtype": "int64"}, {"operand": i} for a tensor, or {"item": i} for the Python
//              scalar that a 0-d operand holds. Devices, layouts and memory formats are strings.
//   types      the schema's type for each argument, such as "Device"
//   writes     the operands that the call changes. It runs on copies of them, which follow its
//              own results (flattened, without the Nones, scalars as 0-d tensors) as outputs.
//   reason, advice  why it was not lowered; absent if that has been reported already
//   arg.NAME   each constant argument again, in a form that ONNX has
#pragma once

#include <string>
#include <vector>

#include "lower/rule.h"
#include "torch/exported_program.h"

namespace opcast {

struct OpaqueResult {
  Arg result;      // as a rule would return it
  Values written;  // the new value of each tensor that the schema marks as written
};

OpaqueResult emit_opaque_call(const Call& call, const std::vector<ExportedValue>& results,
                              const std::string& reason, const std::string& advice);

// The types of what a rule returned, in the form that capture records them.
std::vector<ExportedValue> describe_results(const Schema& schema, const Arg& result);

// The refusal for an Op::Torch node that has a reason.
Refusal refusal_for(const Node& opaque);

// An Op::Custom node with the same operands and constant arguments.
Values emit_custom_node(Builder& b, const Node& opaque, const std::string& domain,
                        const std::string& op_type);

}  // namespace opcast
