// What a user says about one input:
//   ids:int64[batch,seq]            a tensor; a word, -1 or ? is a dynamic axis
//   x:1x3x224x224                   the name, the dtype and the brackets can each be left out
//   ids:int64[batch,seq]@0..30521   with the range that its values stay in
//   steps:int   scale:float=0.5     a Python number, given at run time or fixed
//   mask:none                       None, for an Optional argument
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "symbolic/dim.h"
#include "tensor/dtype.h"

namespace opcast {

struct AxisSpec {
  std::optional<int64_t> size;  // absent if dynamic
  std::string name;             // of a dynamic axis; empty for -1 and ?
};

struct InputSpec {
  enum class Kind : uint8_t { Tensor, Int, Float, Bool, None };
  Kind kind = Kind::Tensor;
  std::string name;  // empty if left out
  // Absent if left out. I64, F64 and Bool for the Python numbers.
  std::optional<DType> dtype;
  std::vector<AxisSpec> axes;
  std::optional<Interval> range;  // of the values, inclusive

  bool fixed = false;   // a Python number with "=value"
  int64_t integer = 0;  // that value, for an Int or a Bool
  double real = 0;      // and for a Float
};

// Throws UsageError, which quotes the text and names the cause.
InputSpec parse_input_spec(std::string_view text);
// Also refuses a name that is used twice.
std::vector<InputSpec> parse_input_specs(const std::vector<std::string>& texts);

// The canonical spelling.
std::string to_string(const InputSpec& spec);

}  // namespace opcast
