#include "optimise/pattern.h"

#include <gtest/gtest.h>

#include "builder/ops.h"

namespace opcast::pattern {
namespace {

constexpr Slot kA{0}, kB{1};

class Matching : public testing::Test {
 protected:
  // What the first slot is bound to, or null.
  static Value first(const Pattern& pattern, Value value) {
    return fuse({.pattern = pattern, .result = [](const Match& m) { return m[kA]; }}, value);
  }

  Graph graph;
  Diagnostics diagnostics;
  Builder b{graph, diagnostics};
  Value x = b.input("x", {DType::F32, {3}});
  Value y = b.input("y", {DType::F32, {3}});
};

TEST_F(Matching, ASlotStandsForOneValue) {
  const Pattern gated = kA * node(Op::Exp, {kA});
  EXPECT_EQ(first(gated, x * exp(x)), x);
  EXPECT_EQ(first(gated, exp(y) * y), y);
  EXPECT_FALSE(first(gated, x * exp(y)));
}

TEST_F(Matching, OnlySumsAndProductsCommute) {
  EXPECT_EQ(first(kA + 1.0, 1.0 + x), x);
  EXPECT_FALSE(first(kA - 1.0, 1.0 - x));
  EXPECT_FALSE(first(kA / 2.0, 2.0 / x));
}

TEST_F(Matching, AProductMayHaveAnyBrackets) {
  const Pattern cubic = product(3, {kA, kA, kA});
  EXPECT_EQ(first(cubic, (x * 6) * (x * x) / 2), x);
  EXPECT_EQ(first(cubic, pow(x * y, 3) * 3), x * y);
  EXPECT_FALSE(first(cubic, x * x * y * 3));
  EXPECT_FALSE(first(cubic, x * x * x * 3.001));
  EXPECT_FALSE(first(cubic, x * x * x * x * 3));
}

TEST_F(Matching, AFailedConditionTriesTheOtherWay) {
  const Fusion names_y = {.pattern = kA + kB,
                          .condition = [](const Match& m) { return m[kA]->name == "y"; },
                          .result = [](const Match& m) { return m[kB]; }};
  EXPECT_EQ(fuse(names_y, x + y), x);
  EXPECT_FALSE(fuse(names_y, x + x));
}

TEST_F(Matching, AFailedAlternativeLeavesItsSlotsEmpty) {
  EXPECT_FALSE(first(either({kA + node(Op::Exp), kB}), x + y));
}

TEST_F(Matching, ATestSeesOnlyWhatFits) {
  const Pattern on_last_axis = node(Op::Softmax, {kA}).where([](Value result) {
    return result->producer->attributes.int_or("axis", -1) == -1;
  });
  EXPECT_FALSE(first(on_last_axis, x));
  EXPECT_EQ(first(on_last_axis, unary(Op::Softmax, x)), x);
}

TEST_F(Matching, ASharedValueIsNotUsedOnce) {
  const Pattern negated = -node(Op::Exp, {kA}).used_once();
  const Value result = -exp(x);
  EXPECT_EQ(first(negated, result), x);
  sqrt(exp(x));
  EXPECT_FALSE(first(negated, result));
}

}  // namespace
}  // namespace opcast::pattern
