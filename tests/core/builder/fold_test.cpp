#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "builder/ops.h"
#include "tensor/counting_storage.h"

namespace opcast {
namespace {

class Folding : public testing::Test {
 protected:
  Value floats(const Ints& shape, const Floats& values) {
    return b.constant(Tensor::from_floats(DType::F32, shape, values));
  }
  Value ints(const Ints& shape, const Ints& values, DType dtype = DType::I64) {
    return b.constant(Tensor::from_ints(dtype, shape, values));
  }
  static Floats folded(Value value) {
    return value.constant() ? value.constant()->floats() : Floats();
  }

  Graph graph;
  Diagnostics diagnostics;
  Builder b{graph, diagnostics};
  Value grid = floats({2, 3}, {1, 2, 3, 4, 5, 6});
};

TEST_F(Folding, IntegersWrapAndRoundAsTheOpsDo) {
  const Value x = ints({2}, {-7, 100}, DType::I8);
  EXPECT_EQ(folded(x * 2), (Floats{-14, -56}));
  EXPECT_EQ(folded(x / 3), (Floats{-2, 33}));
  EXPECT_EQ(folded(floor_divide(x, 3)), (Floats{-3, 33}));
  EXPECT_EQ(folded(remainder(x, -3)), (Floats{-1, -2}));
  EXPECT_EQ(pow(ints({}, {3}), 39).constant()->ints(), Ints{4052555153018976267});
  const Value lowest = ints({1, 1}, {std::numeric_limits<int64_t>::min()});
  EXPECT_EQ((lowest / -1).constant()->ints(), lowest.constant()->ints());
  EXPECT_FALSE((x / 0).constant());
}

TEST_F(Folding, FloatsRoundOnceAndKeepNaN) {
  EXPECT_EQ(folded(floats({}, {0.1}) + 0.2), Floats{0.1F + 0.2F});
  EXPECT_EQ(folded(floor_divide(floats({2}, {1, -1}), 0.1)), (Floats{9, -10}));
  EXPECT_TRUE(std::isnan(folded(maximum(floats({}, {NAN}), 1)).at(0)));
  EXPECT_EQ(folded(where(less(grid, 3), grid, floats({3}, {7, 8, 9}))), (Floats{1, 2, 9, 7, 8, 9}));
}

TEST_F(Folding, Accumulates) {
  EXPECT_EQ(folded(reduce_mean(grid, {0})), (Floats{2.5, 3.5, 4.5}));
  EXPECT_EQ(folded(reduce_max(grid, {1}, true)), (Floats{3, 6}));
  EXPECT_EQ(folded(cumsum(grid, 1, true, true)), (Floats{5, 3, 0, 11, 6, 0}));
  EXPECT_EQ(folded(matmul(grid, swap_axes(grid, 0, 1))), (Floats{14, 32, 32, 77}));
}

TEST_F(Folding, MovesElements) {
  EXPECT_EQ(folded(flip(grid, {1})), (Floats{3, 2, 1, 6, 5, 4}));
  EXPECT_EQ(folded(slice(grid, 1, -9, 9, 2)), (Floats{1, 3, 4, 6}));
  EXPECT_EQ(folded(tile(floats({2, 1}, {1, 2}), {2, 2})), (Floats{1, 1, 2, 2, 1, 1, 2, 2}));
  EXPECT_EQ(folded(pad(grid, {0, 1}, {0, 0}, 9)), (Floats{9, 1, 2, 3, 9, 4, 5, 6}));
  EXPECT_EQ(folded(emit(Op::Trilu, {grid, b.integer(1)})), (Floats{0, 2, 3, 0, 0, 6}));
  EXPECT_EQ(folded(gather(grid, b.ints({-1, 0}), 1)), (Floats{3, 1, 6, 4}));
  EXPECT_EQ(folded(gather_elements(grid, ints({2, 1}, {2, 0}), 1)), (Floats{3, 4}));
  EXPECT_EQ(folded(scatter_nd(grid, ints({1, 1}, {1}), floats({1, 3}, {7, 8, 9}))),
            (Floats{1, 2, 3, 7, 8, 9}));
  EXPECT_FALSE(gather(grid, b.ints({0, 3}), 1).constant());
}

TEST_F(Folding, AWeightIsMovedCastAndScaledWithoutBeingRead) {
  const auto storage = std::make_shared<CountingStorage>(1 << 20);
  const Value weight = b.constant(counting_tensor({1024, 1024}, storage), "weight");
  const Value result = narrow(cast(swap_axes(weight, 0, 1), DType::F32) * 0.5, 0, 2, 100);
  EXPECT_EQ(storage->bytes_read, 0U);
  EXPECT_EQ(result->name, "weight");
  EXPECT_EQ(folded(result).at(1), (1024 + 2) * 0.5);
}

TEST_F(Folding, LeavesWhatWouldGrowTheFile) {
  EXPECT_TRUE(full(b, {100, 100}, 1, DType::F32).constant());
  EXPECT_FALSE(full(b, {1000, 1000}, 1, DType::F32).constant());
  EXPECT_FALSE(iota(b, int64_t{1} << 40).constant());
  EXPECT_FALSE((iota_along(b, 1000, 0, 2) + iota(b, 1000)).constant());
}

}  // namespace
}  // namespace opcast
