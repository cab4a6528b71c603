#include "tensor/nibbles.h"

#include <cmath>

#include <gtest/gtest.h>

#include "support/error.h"
#include "tensor/convert.h"

namespace opcast {
namespace {

TEST(Nibbles, PackLowBitsFirstAndPadWithZero) {
  const Tensor tensor = Tensor::from_ints(DType::I4, {11}, {1, -8, 7, -1, 0, 2, 3, 4, -2, 5, -3});
  EXPECT_EQ(stored_bytes(tensor), 6U);
  EXPECT_EQ(as_stored(tensor).ints(), (Ints{0x81, 0xf7, 0x20, 0x43, 0x5e, 0x0d}));
  const Tensor again = unpacked_nibbles(as_stored(tensor), DType::I4, {11});
  EXPECT_EQ(again.ints(), tensor.ints());
  EXPECT_EQ(again.sliced(0, 3, 4).ints(), (Ints{-1, 0, 2, 3}));
  EXPECT_THROW(unpacked_nibbles(as_stored(tensor), DType::I4, {13}), Declined);
}

TEST(Nibbles, IntegersWrapAround) {
  EXPECT_EQ(Tensor::from_ints(DType::I4, {3}, {8, -9, 17}).ints(), (Ints{-8, 7, 1}));
  EXPECT_EQ(Tensor::from_ints(DType::U4, {2}, {-1, 16}).ints(), (Ints{15, 0}));
  EXPECT_TRUE(holds_exactly(DType::I8, DType::U4));
  EXPECT_FALSE(holds_exactly(DType::U8, DType::I4));
}

TEST(Nibbles, FloatsWithoutInfinityRoundToEven) {
  EXPECT_EQ(Tensor::from_floats(DType::F4E2M1, {6}, {0.25, 0.75, 2.5, -5, 100, 1.5}).floats(),
            (Floats{0, 1, 2, -4, 6, 1.5}));
  EXPECT_EQ(round_to(DType::F8E4M3FNUZ, 239), 240);
  EXPECT_EQ(round_to(DType::F8E4M3FNUZ, -0x1p-10), -0x1p-10);
  EXPECT_EQ(round_to(DType::F8E5M2FNUZ, 57344), 57344);
  EXPECT_TRUE(std::isnan(round_to(DType::F8E4M3FNUZ, 256)));
}

}  // namespace
}  // namespace opcast
