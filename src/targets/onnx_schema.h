// What the ONNX specification defines, from data/onnx/operators.txt.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "ir/op.h"
#include "targets/dtype_set.h"

namespace opcast {

inline constexpr int kLowestOpset = 7;
// The opset whose meaning the IR's ops have.
inline constexpr int kIrOpset = 23;

int newest_opset();
// The newest that had been out for 18 months when the tables were generated.
int default_opset();

// One version of one operator.
struct OnnxSchema {
  struct Parameter {
    std::string_view name;
    std::string_view type_variable;
    bool optional = false;
    bool variadic = false;
    std::array<DTypeSet, 3> dtypes;  // by Type::Kind
  };
  struct AttributeRule {
    std::string_view name;
    std::string_view default_text;  // of an int or a string; else empty
    bool required = false;
  };

  std::vector<Parameter> inputs, outputs;
  std::vector<AttributeRule> attributes;

  // Each is null if there is none. A variadic parameter covers all later positions.
  const Parameter* input(size_t index) const;
  const Parameter* output(size_t index) const;
  const AttributeRule* attribute(std::string_view name) const;
};

// Null if `opset` does not have the op.
const OnnxSchema* find_onnx_schema(Op op, int opset);
// The version whose operands the IR's op has; null for an op that is not ONNX's.
const OnnxSchema* ir_schema(Op op);
// The first opset from `opset` on that has the op.
std::optional<int> next_opset_with(Op op, int opset);
// Whether `name` is an ONNX operator that the IR has no op for.
bool is_unwritten_onnx_op(std::string_view name);

}  // namespace opcast
