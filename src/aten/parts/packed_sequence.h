// PackedSequence: the rows of a padded [time, batch, ...] tensor that are not padding.
#pragma once

#include "builder/ops.h"

namespace opcast {

class Packing {
 public:
  // `batch_sizes` counts the sequences that are still running at each step.
  Packing(Value batch_sizes, const Dim& batch);

  Value lengths() const;
  Value pack(Value padded) const;
  // The padding repeats real rows; `present` tells them apart.
  Value unpack(Value data) const;
  Value present() const { return present_; }

 private:
  Value batch_sizes_;
  Value present_;  // bool [time, batch]
};

}  // namespace opcast
