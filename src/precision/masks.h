// A mask hides a score with a huge negative number, which a half type would turn into -infinity. A
// row that is hidden altogether would then give NaN.
#pragma once

#include <unordered_set>

#include "precision/precision.h"

namespace opcast {

using ValueSet = std::unordered_set<const ValueInfo*>;

// Raises each mask that only a softmax or a narrow output sees, so that all the masks on one score
// fit the half type together. Returns the masks as they are then.
ValueSet raise_masks(const PrecisionJob& job, DType half);

}  // namespace opcast
