// Finds the float32 values that a half type would spoil.
//
// Without data, magnitudes are estimated from the weights. A norm's result is small whatever went
// in, and the two layers that follow it are taken at their worst, which is where transformers
// overflow. Further on, the worst case would compound, so the estimate is a typical one.
#pragma once

#include <vector>

#include "precision/masks.h"
#include "precision/weight_facts.h"

namespace opcast {

enum class Need : uint8_t {
  None,
  Estimated,  // it may be out of range, or is a statistic or a count
  Certain,    // a constant or the calibration data shows it to be out of range
};

struct Needs {
  std::vector<Need> of_value;  // by id
  ValueSet wide_inside;        // the results of Attention nodes whose scores may be out of range
};

Needs find_wide_values(const PrecisionJob& job, DType half, const FactsByValue& weights,
                       const ValueSet& masks);

}  // namespace opcast
