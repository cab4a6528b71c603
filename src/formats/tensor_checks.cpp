#include "formats/tensor_checks.h"

#include <algorithm>

#include "formats/limits.h"
#include "support/error.h"

namespace opcast {

void check_rank(size_t rank) {
  if (rank > limits::kRank) {
    throw FormatError(cat("a tensor has ", rank, " axes, past the limit of ", limits::kRank));
  }
}

void check_shape(const Ints& shape) {
  check_rank(shape.size());
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0) throw FormatError(cat("a tensor has the negative size ", size));
    if (size > limits::kElements / count) {
      throw FormatError(cat("a tensor of shape ", shape, " is past the limit of ",
                            limits::kElements, " elements"));
    }
    count *= std::max<int64_t>(size, 1);
  }
}

void check_layout(const Ints& shape, const Ints& strides) {
  check_shape(shape);
  if (strides.size() != shape.size()) {
    throw FormatError(cat("a tensor of shape ", shape, " has the strides ", strides));
  }
}

}  // namespace opcast
