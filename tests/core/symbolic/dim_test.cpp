#include "symbolic/dim.h"

#include <gtest/gtest.h>

#include <random>

#include "support/error.h"
#include "symbolic/parse.h"

namespace opcast {
namespace {

Dim read(std::string_view text) {
  return parse_dim(text, [](const std::string& name) { return Dim::symbol(name); });
}

TEST(Dim, EqualExpressionsHaveOneForm) {
  EXPECT_EQ(read("(a + 1)*(a - 1)"), read("a**2 - 1"));
  EXPECT_EQ(read("(8*a*b + 8*b)//(a + 1)"), read("8*b"));
  EXPECT_EQ(read("((a + 1)//2 + 1)//2"), read("(a + 3)//4"));
  EXPECT_EQ(read("(4*a + 6) % 2"), Dim(0));
  EXPECT_EQ(read("Mul(Integer(8), Symbol('a', positive=True, integer=True))"), read("8*a"));
}

TEST(Dim, ComparesOnlyWhatItCanProve) {
  EXPECT_EQ(decide_less_equal(read("a//2"), read("a")), true);
  EXPECT_EQ(decide_less_equal(read("min(a, b)"), read("a")), true);
  EXPECT_EQ(decide_less_equal(read("a"), Interval::kMax), true);
  EXPECT_EQ(decide_equal(read("4*a"), 1), false);
  EXPECT_EQ(decide_equal(read("a"), 1), std::nullopt);
  EXPECT_EQ(decide_less_equal(2, read("a")), std::nullopt);
}

TEST(Dim, ASliceOfAnAxisNeverStretchesIt) {
  const Dim size = read("a");
  EXPECT_EQ(broadcast(size, read("min(a, 512)")), size);
  EXPECT_EQ(broadcast(read("max(a, 1)"), size), size);
  // Each of these differs from 1 at some point where the size is 1.
  for (const char* text : {"min(a, b)", "max(a, 2)", "min(b, 512)"}) {
    EXPECT_NE(broadcast(size, read(text)), size) << text;
  }
}

TEST(Dim, RejectsWhatIsNotIntegerArithmetic) {
  for (const char* text : {"", "a +", "a//0", "ToFloat(a)", "1.5", "a b", "2**a"}) {
    EXPECT_THROW(read(text), FormatError) << text;
  }
  EXPECT_THROW(read(std::string(100000, '(')), FormatError);
}

// The same seed makes the same choices, so this builds one expression over symbols or numbers.
Dim random_expression(std::mt19937& random, const Dims& leaves, int depth) {
  const auto choice = random() % 9;
  const auto constant = static_cast<int64_t>(random() % 9) - 3;
  if (depth == 0) return choice < 6 ? leaves[choice % leaves.size()] : constant;
  const Dim a = random_expression(random, leaves, depth - 1);
  const Dim b = random_expression(random, leaves, depth - 1);
  switch (choice) {
    case 0:
      return a + b;
    case 1:
      return a - b;
    case 2:
      return a * b;
    case 3:
      return floor_div(a, constant == 0 ? 7 : constant);
    case 4:
      return mod(a, constant == 0 ? 7 : constant);
    case 5:
      return min(a, b);
    case 6:
      return max(a, b);
    case 7:
      return floor_div(a, max(b, 1));
    default:
      return indicator_less(a, b);
  }
}

TEST(Dim, SimplifyingKeepsTheValueAndTheRange) {
  for (unsigned seed = 0; seed < 1500; ++seed) {
    std::mt19937 random(seed);
    const Dim symbolic = random_expression(random, {read("a"), read("b")}, 3);
    ASSERT_EQ(read(to_string(symbolic)), symbolic) << to_string(symbolic);
    for (const auto& sizes : {Dims{0, 1}, Dims{1, 1}, Dims{5, 2}, Dims{12, 31}}) {
      random.seed(seed);
      const int64_t expected = random_expression(random, sizes, 3).value();
      const auto size_of = [&](const Dim& symbol) {
        return sizes[*symbol.symbol_name() == "a" ? 0 : 1];
      };
      ASSERT_EQ(substitute(symbolic, size_of).value(), expected) << to_string(symbolic);
      ASSERT_LE(symbolic.range().low, expected) << to_string(symbolic);
      ASSERT_GE(symbolic.range().high, expected) << to_string(symbolic);
    }
  }
}

}  // namespace
}  // namespace opcast
