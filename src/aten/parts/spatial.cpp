#include "aten/parts/spatial.h"

#include <algorithm>
#include <utility>

namespace opcast {

Ints per_axis(const Arg& argument, int64_t rank, Ints otherwise) {
  Ints values = argument.ints();
  if (values.empty()) values = std::move(otherwise);
  if (values.size() == 1) values = Ints(rank, values.front());
  if (std::ssize(values) != rank) {
    decline(cat("expected a value for each of ", rank, " axes, and got ", values));
  }
  return values;
}

Sliding sliding_of(const Call& c, Ints kernel) {
  const int64_t rank = std::ssize(kernel);
  const Arg& padding = c["padding"];
  const bool named = padding.is(Arg::Kind::String);
  const Ints pads = named ? Ints(rank, 0) : per_axis(padding, rank, {0});
  Sliding sliding{kernel, per_axis(c["stride"], rank, kernel), per_axis(c["dilation"], rank, {1}),
                  pads, pads};
  for (int64_t i = 0; i < rank; ++i) {
    require(kernel[i] > 0 && sliding.strides[i] > 0 && sliding.dilations[i] > 0 && pads[i] >= 0,
            "kernel sizes, strides and dilations must be positive, and padding not negative");
    require(std::max({kernel[i], sliding.strides[i], sliding.dilations[i], pads[i]}) <= INT32_MAX,
            "a kernel size, stride, dilation or padding is beyond int32");
    if (named && padding.string() == "same") {
      sliding.before[i] = (sliding.extent(i) - 1) / 2;
      sliding.after[i] = sliding.extent(i) / 2;
    }
  }
  return sliding;
}

Batched::Batched(Value x, int64_t spatial_rank)
    : added_(x.rank() == spatial_rank + 1), batch_(added_ ? unsqueeze(x, {0}) : x) {
  if (spatial_rank < 1 || batch_.rank() != spatial_rank + 2) {
    decline(cat("expected channels and ", spatial_rank, " spatial axes, and got ", x.type()));
  }
}

Value per_channel(Value vector, int64_t rank) { return unsqueeze(vector, axis_range(1, rank - 1)); }

}  // namespace opcast
