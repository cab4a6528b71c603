#include "tensor/tensor.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <random>

#include "support/error.h"
#include "tensor/convert.h"
#include "tensor/counting_storage.h"
#include "tensor/strided.h"

namespace opcast {
namespace {

// The plain way to do what a Tensor does lazily.
struct Dense {
  Ints shape;
  Ints values;

  Dense viewed(const Ints& sizes, int64_t offset, const Ints& strides) const {
    const int64_t count = std::accumulate(sizes.begin(), sizes.end(), 1, std::multiplies<>());
    Dense result{sizes, {}};
    for (int64_t i = 0; i < count; ++i) {
      int64_t position = offset;
      int64_t rest = i;
      for (size_t axis = sizes.size(); axis-- > 0; rest /= sizes[axis]) {
        position += rest % sizes[axis] * strides[axis];
      }
      result.values.push_back(values.at(static_cast<size_t>(position)));
    }
    return result;
  }
};

class RandomRecipe {
 public:
  explicit RandomRecipe(unsigned seed) : random_(seed) {
    dense.shape = {pick(1, 4), pick(1, 40), pick(1, 40)};
    dense.values.resize(static_cast<size_t>(dense.shape[0] * dense.shape[1] * dense.shape[2]));
    std::iota(dense.values.begin(), dense.values.end(), 0);
    lazy = counting_tensor(dense.shape, std::make_shared<CountingStorage>(dense.values.size()));
  }

  int64_t pick(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % static_cast<uint64_t>(high - low + 1));
  }

  void step() {
    Ints shape = dense.shape;
    Ints strides = row_major_strides(shape);
    const auto axis = static_cast<size_t>(pick(0, 2));
    const auto other = (axis + 1) % 3;
    switch (pick(0, 4)) {
      case 0: {
        Ints order = {0, 1, 2};
        for (Ints* list : {&order, &shape, &strides}) std::swap((*list)[axis], (*list)[other]);
        lazy = lazy.permuted(order);
        dense = dense.viewed(shape, 0, strides);
        break;
      }
      case 1: {
        const int64_t stride = std::array{-2, -1, 1, 3}[static_cast<size_t>(pick(0, 3))];
        const int64_t start = pick(0, shape[axis] - 1);
        shape[axis] = (stride > 0 ? shape[axis] - 1 - start : start) / std::abs(stride) + 1;
        lazy = lazy.sliced(static_cast<int64_t>(axis), start, shape[axis], stride);
        const int64_t offset = start * strides[axis];
        strides[axis] *= stride;
        dense = dense.viewed(shape, offset, strides);
        break;
      }
      case 2:
        std::swap(dense.shape[axis], dense.shape[other]);
        lazy = lazy.reshaped(dense.shape);
        break;
      case 3: {
        lazy = Tensor::concatenated({lazy, lazy}, static_cast<int64_t>(axis));
        shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis), 2);
        strides.insert(strides.begin() + static_cast<ptrdiff_t>(axis), 0);
        dense = {lazy.shape(), dense.viewed(shape, 0, strides).values};
        break;
      }
      default:
        lazy = lazy.cast(std::array{DType::I16, DType::F32, DType::F64}[axis]);
    }
  }

  Dense dense;
  Tensor lazy;

 private:
  std::mt19937_64 random_;
};

TEST(Tensor, AnyRangeOfAnyRecipeReadsAsItsDenseForm) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    RandomRecipe recipe(seed);
    for (int i = 0; i < 5; ++i) recipe.step();
    ASSERT_EQ(recipe.lazy.shape(), recipe.dense.shape) << seed;
    ASSERT_EQ(recipe.lazy.ints(), recipe.dense.values) << seed;
    const int64_t first = recipe.pick(0, recipe.lazy.numel() - 1);
    Ints part(static_cast<size_t>(recipe.pick(1, recipe.lazy.numel() - first)));
    recipe.lazy.cast(DType::I64)
        .read(first, std::ssize(part), reinterpret_cast<std::byte*>(part.data()));
    ASSERT_TRUE(std::equal(part.begin(), part.end(), recipe.dense.values.begin() + first)) << seed;
  }
}

TEST(Tensor, ALargeTransposeReadsItsStorageOnceAndInOrder) {
  const auto storage = std::make_shared<CountingStorage>(700 * 512);
  const Tensor transposed = counting_tensor({700, 512}, storage).permuted({1, 0});
  EXPECT_EQ(storage->bytes_read, 0U);
  const Ints values = transposed.ints();
  EXPECT_EQ(values[3 * 700 + 698], 698 * 512 + 3);
  EXPECT_EQ(storage->bytes_read, storage->size());
  EXPECT_TRUE(storage->in_order);
}

TEST(Tensor, FactorsFollowTheirAxis) {
  const Tensor x = Tensor::from_floats(DType::F32, {2, 3}, {1, 1, 1, 2, 2, 2});
  EXPECT_EQ(x.scaled({1, 2, 3}, 1).floats(), (Floats{1, 2, 3, 2, 4, 6}));
  EXPECT_EQ(x.scaled({5, -1}, 0).permuted({1, 0}).floats(), (Floats{5, -2, 5, -2, 5, -2}));
}

TEST(Tensor, TheOrderOfCastingAndMovingLeavesNoTrace) {
  const Tensor x = counting_tensor({64, 64}, std::make_shared<CountingStorage>(64 * 64));
  const Tensor a = x.permuted({1, 0}).cast(DType::F64);
  const Tensor b = x.cast(DType::F64).permuted({1, 0});
  EXPECT_TRUE(a.same_as(b));
  EXPECT_EQ(a.hash(), b.hash());
  EXPECT_TRUE(a.permuted({1, 0}).cast(DType::I32).same_as(x));
  EXPECT_FALSE(a.same_as(x.cast(DType::F64)));
}

TEST(Tensor, AViewMustLieInsideItsStorage) {
  const auto storage = std::make_shared<CountingStorage>(12);
  const auto view = [&](Ints shape, int64_t offset, Ints strides) {
    return Tensor::view(DType::I32, std::move(shape), storage, offset, std::move(strides));
  };
  constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();
  EXPECT_EQ(view({2}, 11, {-11}).ints(), (Ints{11, 0}));
  EXPECT_EQ(view({0, 5}, 99, {kHuge, 1}).numel(), 0);
  EXPECT_THROW(view({3, 4}, 1, {4, 1}), FormatError);
  EXPECT_THROW(view({3, 3}, 0, {kHuge, kHuge}), FormatError);
  EXPECT_THROW(view({2}, 0, {-kHuge - 1}), FormatError);
  EXPECT_THROW(view({kHuge, kHuge}, 0, {0, 0}), FormatError);
  EXPECT_THROW(view({-1}, 0, {1}), FormatError);
}

TEST(Tensor, ComputingWithDamagedBytesIsRefused) {
  const auto storage = std::make_shared<CountingStorage>(4);
  storage->is_damaged = true;
  EXPECT_THROW(counting_tensor({4}, storage).sliced(0, 1, 2).floats(), FormatError);
}

TEST(Convert, EverySmallFloatSurvivesWideningAndNarrowing) {
  for (const DType dtype : {DType::F16, DType::BF16, DType::F8E4M3, DType::F8E5M2}) {
    const size_t item = byte_size(dtype);
    const size_t count = size_t{1} << (8 * item);
    std::vector<std::byte> bits(count * item);
    for (size_t i = 0; i < bits.size(); ++i) bits[i] = std::byte(i / item >> (i % item * 8));
    const Tensor all = Tensor::from_bytes(dtype, {static_cast<int64_t>(count)}, bits);
    const Floats wide = all.floats();
    // The two ways use different code for float16.
    const Floats by_float = Tensor::from_floats(DType::F32, all.shape(), wide).cast(dtype).floats();
    const Floats by_double = Tensor::from_floats(dtype, all.shape(), wide).floats();
    double highest = 0;
    for (size_t i = 0; i < count; ++i) {
      if (std::isfinite(wide[i])) highest = std::max(highest, wide[i]);
      ASSERT_TRUE(by_float[i] == wide[i] || (std::isnan(wide[i]) && std::isnan(by_float[i]))) << i;
      ASSERT_TRUE(by_double[i] == wide[i] || (std::isnan(wide[i]) && std::isnan(by_double[i])))
          << i;
    }
    EXPECT_EQ(highest, highest_float(dtype));
  }
}

TEST(Convert, RoundsToNearestEvenAndWraps) {
  EXPECT_EQ(round_to(DType::F16, 2049), 2048);
  EXPECT_EQ(round_to(DType::F16, 2051), 2052);
  EXPECT_EQ(round_to(DType::F16, 65519), 65504);
  EXPECT_TRUE(std::isinf(round_to(DType::F16, 65520)));
  EXPECT_EQ(round_to(DType::F16, 0x1p-25), 0);
  EXPECT_EQ(round_to(DType::F16, 0x1.8p-24), 0x1p-23);
  EXPECT_EQ(round_to(DType::BF16, 257), 256);
  EXPECT_TRUE(std::isnan(round_to(DType::F8E4M3, 480)));
  EXPECT_EQ(Tensor::from_ints(DType::U8, {2}, {-1, 257}).ints(), (Ints{255, 1}));
  EXPECT_EQ(Tensor::from_floats(DType::I8, {2}, {-2.9, 2.9}).ints(), (Ints{-2, 2}));
  EXPECT_EQ(Tensor::from_floats(DType::Bool, {3}, {0, 0.1, NAN}).ints(), (Ints{0, 1, 1}));
}

TEST(DType, KnowsWhichCastsLoseNothing) {
  EXPECT_TRUE(holds_exactly(DType::F16, DType::U8));
  EXPECT_TRUE(holds_exactly(DType::I64, DType::U32));
  EXPECT_TRUE(holds_exactly(DType::F32, DType::BF16));
  EXPECT_FALSE(holds_exactly(DType::F16, DType::BF16));
  EXPECT_FALSE(holds_exactly(DType::F32, DType::I32));
  EXPECT_FALSE(holds_exactly(DType::U64, DType::I8));
  EXPECT_FALSE(holds_exactly(DType::I64, DType::F16));
  EXPECT_FALSE(holds_exactly(DType::Bool, DType::U8));
}

}  // namespace
}  // namespace opcast
