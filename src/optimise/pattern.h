// Patterns over the IR, so that a fusion reads as a pattern, a condition and a result:
//
//   constexpr Slot kX{0};
//   const Fusion kSoftsign = {
//       .pattern = kX / (node(Op::Abs, {kX}) + 1.0),
//       .condition = [](const Match& m) { return m[kX].type() == m.root().type(); },
//       .result = [](const Match& m) { return unary(Op::Softsign, m[kX]); }};
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include "ir/graph.h"

namespace opcast::pattern {

// Names a value. A slot that occurs twice in a pattern stands for the same value both times.
struct Slot {
  size_t index;
};

class Match {
 public:
  static constexpr size_t kSlots = 12;

  explicit Match(Value root) : root_(root) {}
  Value root() const { return root_; }
  // Null if the slot lies in an alternative that was not taken.
  Value operator[](Slot slot) const { return values_.at(slot.index); }
  const Node& producer(Slot slot) const { return *(*this)[slot]->producer; }
  void bind(Slot slot, Value value) { values_.at(slot.index) = value; }

 private:
  Value root_;
  std::array<Value, kSlots> values_;
};

class Pattern {
 public:
  struct Tree;

  // NOLINTBEGIN(google-explicit-constructor)
  Pattern(Slot slot);      // any value
  Pattern(double number);  // a one-element constant, within float32's rounding of the number
  // NOLINTEND(google-explicit-constructor)
  explicit Pattern(std::shared_ptr<const Tree> tree) : tree_(std::move(tree)) {}

  Pattern as(Slot slot) const;
  // The test sees only a value that fits this pattern, so it may rely on its producer.
  Pattern where(bool (*test)(Value)) const;
  // Nothing else needs the value, so replacing its user removes it too.
  Pattern used_once() const;

  const Tree& tree() const { return *tree_; }

 private:
  std::shared_ptr<const Tree> tree_;
};
using Patterns = std::vector<Pattern>;

Pattern anything();
Pattern constant(Slot slot);
// A one-element constant.
Pattern number(Slot slot);
// The result of `op`, whose first operands match these.
Pattern node(Op op, Patterns operands = {});
// The result of any op that has the trait.
Pattern node(OpTrait trait, Patterns operands = {});
Pattern either(Patterns alternatives);
// The factors times the coefficient, with any order and brackets. Constants may be spread over it,
// also as divisors, and a repeated factor may be written as a square or a cube.
Pattern product(double coefficient, Patterns factors);

// Sums and products match in either order.
Pattern operator+(const Pattern& a, const Pattern& b);
Pattern operator*(const Pattern& a, const Pattern& b);
Pattern operator-(const Pattern& a, const Pattern& b);
Pattern operator/(const Pattern& a, const Pattern& b);
Pattern operator-(const Pattern& a);

struct Fusion {
  Pattern pattern;
  bool (*condition)(const Match&) = nullptr;
  // It may still return null, and then the next way to match is tried.
  Value (*result)(const Match&) = nullptr;
};

// The result for the first way in which `value` matches and meets the condition, or null.
Value fuse(const Fusion& fusion, Value value);

}  // namespace opcast::pattern
