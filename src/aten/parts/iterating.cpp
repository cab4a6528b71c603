#include "aten/parts/iterating.h"

namespace opcast {

Values iterate(const Dim& count, const Values& state, const IterationStep& step) {
  constexpr int64_t kMostUnrolledSteps = 8;
  Builder& b = state.front().builder();
  if (count.is_static() && count.value() <= kMostUnrolledSteps) {
    Values current = state;
    for (int64_t index = 0; index < count.value(); ++index)
      current = step(b.integer(index), current);
    return current;
  }
  return loop(b, b.size(count), Value(), state, [&](Value index, const Values& current) {
    return LoopStep{step(index, current), {}, Value()};
  });
}

Value any_of(Value mask) {
  if (mask.numel() == 0) return mask.builder().integer(0, DType::Bool);
  return reduce_any(mask, axis_range(0, mask.rank()));
}

}  // namespace opcast
