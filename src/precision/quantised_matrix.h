// A weight as integers, scales and zero points. All three are recipes: a band of rows is searched
// when the writer first reads it, and only its scales are kept for the other two.
#pragma once

#include <memory>
#include <vector>

#include "precision/kernels.h"
#include "precision/weight_errors.h"
#include "tensor/tensor.h"

namespace opcast {

// Each list may be empty.
struct Rounding {
  Grid grid;
  int64_t block_size = 0;  // 0 for a scale for each row
  Floats factors;          // by which each column is multiplied first
  Floats importance;       // of the squared error in each column
  Floats least_scales;     // for each row
};

class QuantisedMatrix {
 public:
  // Adds to `error` as it is read. Reading throws UnsupportedError if a weight is not finite.
  QuantisedMatrix(const Tensor& matrix, Rounding rounding, std::shared_ptr<WeightError> error);

  const Rounding& rounding() const;
  int bits() const { return rounding().grid.high < 16 ? 4 : 8; }
  int64_t rows() const;
  int64_t columns() const;
  int64_t blocks() const;  // in each row

  // [rows, columns], with the last block filled up. An unsigned type without a zero point of its
  // own has the middle of its range added.
  Tensor integers(DType dtype) const;
  // [rows, blocks]
  Tensor scales() const;
  // [rows, width], where the width is at least the number of blocks.
  Tensor zero_points(DType dtype, int64_t width) const;

  class Work;

 private:
  std::shared_ptr<Work> work_;
};

}  // namespace opcast
