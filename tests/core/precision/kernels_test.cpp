#include "precision/kernels.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include <gtest/gtest.h>

#include "tensor/convert.h"

namespace opcast {
namespace {

const std::vector<Grid> kGrids = {
    {},      {.limits_pairs = true}, {.scale_dtype = DType::F16, .limits_pairs = true},
    {-8, 7}, {0, 15, true},          {0, 15, true, DType::F16}};

// Blocks of very different sizes, some with an outlier and some all zero.
std::vector<float> random_blocks(int64_t count, int64_t length) {
  std::mt19937 random(static_cast<unsigned>(count * length));
  std::normal_distribution<float> normal;
  std::vector<float> weights;
  for (int64_t block = 0; block < count; ++block) {
    const float size = block % 11 == 7 ? 0 : std::exp(normal(random));
    for (int64_t i = 0; i < length; ++i) weights.push_back(size * normal(random));
    if (block % 5 == 3) weights.back() *= 20;
  }
  return weights;
}

struct Rounded {
  Rounded(const Kernels& kernels, const Blocks& blocks, const Grid& grid)
      : scales(static_cast<size_t>(blocks.count)),
        zero_points(scales.size()),
        integers(static_cast<size_t>(blocks.count * blocks.length)),
        sums(kernels.search(blocks, grid, scales.data(), zero_points.data())) {
    kernels.round(blocks, grid, scales.data(), zero_points.data(), 0, integers.data());
  }

  int integer(size_t i) const { return static_cast<int8_t>(integers[i]); }

  std::vector<float> scales;
  std::vector<uint8_t> zero_points, integers;
  ErrorSums sums;
};

TEST(Kernels, EachInstructionSetRoundsAsTheScalarOneDoes) {
  for (const int64_t length : {1, 7, 16, 50, 64, 259}) {
    const std::vector<float> weights = random_blocks(37, length);
    std::vector<float> importance = random_blocks(38, length);
    for (float& each : importance) each = std::abs(each) + 0.1F;
    for (const float* given : {static_cast<float*>(nullptr), importance.data()}) {
      const Blocks blocks = {weights.data(), given, 37, length};
      for (const Grid& grid : kGrids) {
        const Rounded expected(available_kernels().front(), blocks, grid);
        for (const Kernels& kernels : available_kernels().subspan(1)) {
          SCOPED_TRACE(testing::Message() << kernels.name << " on blocks of " << length);
          const Rounded actual(kernels, blocks, grid);
          EXPECT_EQ(actual.scales, expected.scales);
          EXPECT_EQ(actual.zero_points, expected.zero_points);
          EXPECT_EQ(actual.integers, expected.integers);
          EXPECT_EQ(actual.sums.squared_error, expected.sums.squared_error);
        }
      }
    }
  }
}

TEST(Kernels, EachInstructionSetScansAndMultipliesAsTheScalarOneDoes) {
  for (const int64_t length : {3, 16, 53}) {
    const auto scanned = [&](const Kernels& kernels, DType narrow) {
      std::vector<float> weights = random_blocks(9, length);
      weights[1] = std::numeric_limits<float>::infinity();
      kernels.multiply(weights.data(), random_blocks(10, length).data(), std::ssize(weights));
      MatrixSums sums;
      sums.column_squares.resize(static_cast<size_t>(length));
      kernels.scan({weights.data(), nullptr, 9, length}, narrow, sums);
      return std::tuple(sums.peak, sums.squared_error, sums.row_squares, sums.column_squares);
    };
    for (const Kernels& kernels : available_kernels().subspan(1)) {
      for (const DType narrow : {DType::F16, DType::BF16}) {
        EXPECT_EQ(scanned(kernels, narrow), scanned(available_kernels().front(), narrow))
            << kernels.name;
      }
    }
  }
}

TEST(Kernels, TheReportedErrorIsThatOfTheIntegers) {
  constexpr size_t kLength = 32;
  const std::vector<float> weights = random_blocks(40, kLength);
  for (const Grid& grid : kGrids) {
    const Rounded rounded(fastest_kernels(), {weights.data(), nullptr, 40, kLength}, grid);
    double squared_error = 0;
    for (size_t i = 0; i < weights.size(); ++i) {
      const double scale = rounded.scales[i / kLength];
      const int integer = rounded.integer(i);
      ASSERT_EQ(scale, round_to(grid.scale_dtype, scale));
      ASSERT_EQ(integer, std::clamp(integer, grid.low, grid.high));
      ASSERT_LE(grid.limits_pairs ? std::abs(integer + rounded.integer(i ^ 1)) : 0, 128);
      squared_error +=
          std::pow((integer - rounded.zero_points[i / kLength]) * scale - weights[i], 2);
    }
    EXPECT_NEAR(rounded.sums.squared_error, squared_error, 1e-3 * squared_error);
  }
}

TEST(Kernels, AScanMeasuresTheRoundingToAHalfType) {
  std::vector<float> weights = random_blocks(4, 100);
  for (const float size : {1.0F, 1e-6F}) {
    for (float& weight : weights) weight *= size;
    for (const DType narrow : {DType::F16, DType::BF16}) {
      MatrixSums sums;
      sums.column_squares.resize(100);
      fastest_kernels().scan({weights.data(), nullptr, 4, 100}, narrow, sums);
      double expected = 0;
      for (const double x : weights) expected += std::pow(x - round_to(narrow, x), 2);
      EXPECT_NEAR(sums.squared_error, expected, 1e-3 * expected);
    }
  }
}

TEST(Kernels, AWeightThatIsNotFiniteShowsInTheSums) {
  using Limits = std::numeric_limits<float>;
  for (const float bad : {Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity()}) {
    std::vector<float> weights = random_blocks(20, 16);
    weights[100] = bad;
    std::vector<float> scales(20);
    std::vector<uint8_t> zero_points(20);
    for (const Kernels& kernels : available_kernels()) {
      for (const Grid& grid : kGrids) {
        const ErrorSums sums = kernels.search({weights.data(), nullptr, 20, 16}, grid,
                                              scales.data(), zero_points.data());
        EXPECT_FALSE(std::isfinite(sums.squared_norm)) << kernels.name;
      }
    }
  }
}

}  // namespace
}  // namespace opcast
