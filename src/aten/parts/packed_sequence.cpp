#include "aten/parts/packed_sequence.h"

#include "aten/parts/indexing.h"
#include "formulas/windows.h"

namespace opcast {

Packing::Packing(Value batch_sizes, const Dim& batch)
    : batch_sizes_(cast(batch_sizes, DType::I64)),
      present_(less(iota(batch_sizes.builder(), batch), unsqueeze(batch_sizes_, {1}))) {}

Value Packing::lengths() const { return reduce_sum(cast(present_, DType::I64), {0}); }

Value Packing::pack(Value padded) const {
  const Dims rows =
      joined({padded.dim(0) * padded.dim(1)}, trailing_sizes(padded, padded.rank() - 2));
  return gather(reshape(padded, rows), nonzero_coordinates(flatten(present_)).front(), 0);
}

Value Packing::unpack(Value data) const {
  const Value row =
      unsqueeze(cumsum(batch_sizes_, 0, true), {1}) + iota(data.builder(), present_.dim(1));
  return gather(data, where(present_, row, 0), 0);
}

}  // namespace opcast
