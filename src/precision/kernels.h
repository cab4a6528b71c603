// The loops that touch every weight. Each exists for several instruction sets, which give the same
// bits, so a file does not depend on the machine that made it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tensor/dtype.h"

namespace opcast {

// The integers that a block of weights is rounded to. A weight is (integer - zero point) * scale.
struct Grid {
  int low = -127;
  int high = 127;
  bool has_zero_point = false;  // if so, `low` is 0
  DType scale_dtype = DType::F32;
  // Whether the integers at 2i and 2i + 1 add up to at most 128 in magnitude. Processors without
  // VNNI multiply them by bytes and sum the two products in 16 bits, which then cannot saturate.
  bool limits_pairs = false;

  friend bool operator==(const Grid&, const Grid&) = default;
};

struct ErrorSums {
  double squared_error = 0;
  double squared_norm = 0;
};

// Blocks of equal length, one after another.
struct Blocks {
  const float* weights = nullptr;
  const float* importance = nullptr;  // of each weight's error in 4 bits; null if all count alike
  int64_t count = 0;
  int64_t length = 0;
};

// What a scan of a matrix adds to. Elements that are not finite count as 0.
struct MatrixSums {
  float peak = 0;
  double squared_error = 0;  // of rounding to the narrow type
  std::vector<float> row_squares;
  std::vector<float> column_squares;  // sized by the caller
};

struct Kernels {
  const char* name;
  // Finds the scale and the zero point with the least squared error for each block. The sums are
  // NaN if a weight is not finite.
  ErrorSums (*search)(const Blocks& blocks, const Grid& grid, float* scales, uint8_t* zero_points);
  // Gives each weight's integer, plus `offset`, in a byte.
  void (*round)(const Blocks& blocks, const Grid& grid, const float* scales,
                const uint8_t* zero_points, int offset, uint8_t* into);
  void (*multiply)(float* weights, const float* factors, int64_t count);
  // Each block is a row.
  void (*scan)(const Blocks& rows, DType narrow, MatrixSums& sums);
};

// Those that this processor can run, from the scalar ones to the fastest.
std::span<const Kernels> available_kernels();
inline const Kernels& fastest_kernels() { return available_kernels().back(); }

}  // namespace opcast
