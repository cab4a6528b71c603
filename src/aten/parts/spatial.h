// Reading the arguments of ops on [batch, channels, spatial axes...].
#pragma once

#include <cstdint>
#include <string_view>

#include "aten/rule.h"
#include "formulas/windows.h"

namespace opcast {

// One value for each of `rank` axes. A lone value is repeated, and none at all gives `otherwise`.
Ints per_axis(const Arg& argument, int64_t rank, Ints otherwise = {});
// Reads `stride`, `dilation` and `padding`. Without a stride, windows do not overlap.
Sliding sliding_of(const Call& c, Ints kernel);

// An input that may lack its batch axis.
class Batched {
 public:
  Batched(Value x, int64_t spatial_rank);
  Value get() const { return batch_; }
  // Takes from a result the axis that the input was given.
  Value restore(Value result) const { return added_ ? squeeze(result, {0}) : result; }

 private:
  bool added_;
  Value batch_;
};

// A vector, shaped to broadcast along axis 1 of a tensor of `rank` axes.
Value per_channel(Value vector, int64_t rank);

}  // namespace opcast
