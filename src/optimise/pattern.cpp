// The matcher backtracks: each step calls its continuation for every way in which it fits.
#include "optimise/pattern.h"

#include <bit>
#include <cmath>
#include <optional>
#include <utility>

#include "builder/ops.h"
#include "optimise/match.h"

namespace opcast::pattern {

struct Pattern::Tree {
  enum class Kind : uint8_t { Anything, Number, Node, Either, Product };
  Kind kind = Kind::Anything;
  Patterns parts;
  double number = 0;
  Op op = Op::Identity;
  OpTrait trait = kNoTraits;  // if it is set, it stands in place of `op`
  bool commutes = false;
  std::optional<Slot> slot;
  bool (*test)(Value) = nullptr;
};

namespace {

using Tree = Pattern::Tree;
using Kind = Tree::Kind;

Pattern from(Tree tree) { return Pattern(std::make_shared<const Tree>(std::move(tree))); }

// Refers to a lambda on the caller's stack, where std::function would allocate at every step.
class Continuation {
 public:
  template <typename Function>
  Continuation(const Function& function)  // NOLINT(google-explicit-constructor)
      : function_(&function),
        call_([](const void* stored) { return (*static_cast<const Function*>(stored))(); }) {}
  bool operator()() const { return call_(function_); }

 private:
  const void* function_;
  bool (*call_)(const void*);
};

// A product, while its brackets are being opened.
struct Factoring {
  static constexpr size_t kMostPending = 8;
  std::array<Value, kMostPending> pending;
  size_t count = 0;
  unsigned matched = 0;  // one bit for each of the pattern's factors
  int openings_left = 6;
  double coefficient = 1;

  bool add(Value value, int copies = 1) {
    if (const std::optional<double> known = constant_number(value)) {
      coefficient *= std::pow(*known, copies);
      return true;
    }
    for (; copies > 0 && count < kMostPending; --copies) pending.at(count++) = value;
    return copies == 0;
  }

  // Adds the factors of `value`, if it is a product.
  bool open(Value value) {
    const Node* node = value->producer;
    if (node == nullptr || openings_left-- == 0) return false;
    if (node->op == Op::Mul) return add(node->input(0)) && add(node->input(1));
    if (node->op != Op::Div && node->op != Op::Pow) return false;
    const std::optional<double> right = constant_number(node->input(1));
    if (!right) return false;
    if (node->op == Op::Pow)
      return (right == 2 || right == 3) && add(node->input(0), right == 2 ? 2 : 3);
    coefficient /= *right;
    return add(node->input(0));
  }
};

class Matcher {
 public:
  explicit Matcher(Match& match) : match_(match) {}

  bool fits(const Pattern& pattern, Value value, Continuation next) {
    const Tree& tree = pattern.tree();
    if (!value) return false;
    const auto tested = [&] { return (tree.test == nullptr || tree.test(value)) && next(); };
    if (!tree.slot) return fits_kind(tree, value, tested);
    const Value earlier = match_[*tree.slot];
    if (earlier && earlier != value) return false;
    match_.bind(*tree.slot, value);
    if (fits_kind(tree, value, tested)) return true;
    match_.bind(*tree.slot, earlier);
    return false;
  }

 private:
  bool fits_kind(const Tree& tree, Value value, Continuation next) {
    switch (tree.kind) {
      case Kind::Anything:
        return next();
      case Kind::Number:
        return is_about(value, tree.number) && next();
      case Kind::Node:
        return fits_node(tree, value->producer, next);
      case Kind::Either:
        for (const Pattern& alternative : tree.parts) {
          if (fits(alternative, value, next)) return true;
        }
        return false;
      case Kind::Product: {
        Factoring factoring;
        return factoring.add(value) && fits_factors(tree, factoring, next);
      }
    }
    return false;
  }

  bool fits_node(const Tree& tree, const Node* node, Continuation next) {
    if (node == nullptr) return false;
    if (tree.trait != kNoTraits ? !has_trait(node->op, tree.trait) : node->op != tree.op)
      return false;
    return fits_operands(tree, *node, 0, false, next) ||
           (tree.commutes && fits_operands(tree, *node, 0, true, next));
  }

  bool fits_operands(const Tree& tree, const Node& node, size_t index, bool swapped,
                     Continuation next) {
    if (index == tree.parts.size()) return next();
    return fits(tree.parts[index], node.input(swapped ? 1 - index : index),
                [&] { return fits_operands(tree, node, index + 1, swapped, next); });
  }

  // The last pending value is either one of the pattern's factors, or a product to be opened.
  bool fits_factors(const Tree& tree, Factoring state, Continuation next) {
    const size_t unmatched = tree.parts.size() - std::popcount(state.matched);
    if (state.count > unmatched) return false;
    if (state.count == 0) {
      return unmatched == 0 &&
             std::abs(state.coefficient - tree.number) <= 1e-6 * std::abs(tree.number) && next();
    }
    const Value value = state.pending.at(--state.count);
    for (size_t i = 0; i < tree.parts.size(); ++i) {
      Factoring taken = state;
      taken.matched |= 1U << i;
      if (taken.matched != state.matched &&
          fits(tree.parts[i], value, [&] { return fits_factors(tree, taken, next); })) {
        return true;
      }
    }
    return state.open(value) && fits_factors(tree, state, next);
  }

  Match& match_;
};

}  // namespace

Pattern::Pattern(Slot slot) : Pattern(from({.slot = slot})) {}
Pattern::Pattern(double number) : Pattern(from({.kind = Kind::Number, .number = number})) {}

Pattern Pattern::as(Slot slot) const {
  return from({.kind = Kind::Either, .parts = {*this}, .slot = slot});
}

Pattern Pattern::where(bool (*test)(Value)) const {
  return from({.kind = Kind::Either, .parts = {*this}, .test = test});
}

Pattern Pattern::used_once() const {
  return where([](Value value) { return value->uses <= 1; });
}

Pattern anything() { return from({}); }

Pattern constant(Slot slot) {
  return from({.slot = slot, .test = [](Value value) { return value.constant() != nullptr; }});
}

Pattern number(Slot slot) {
  return from(
      {.slot = slot, .test = [](Value value) { return constant_number(value).has_value(); }});
}

Pattern node(Op op, Patterns operands) {
  return from({.kind = Kind::Node, .parts = std::move(operands), .op = op});
}

Pattern node(OpTrait trait, Patterns operands) {
  return from({.kind = Kind::Node, .parts = std::move(operands), .trait = trait});
}

Pattern either(Patterns alternatives) {
  return from({.kind = Kind::Either, .parts = std::move(alternatives)});
}

Pattern product(double coefficient, Patterns factors) {
  return from({.kind = Kind::Product, .parts = std::move(factors), .number = coefficient});
}

Pattern operator+(const Pattern& a, const Pattern& b) {
  return from({.kind = Kind::Node, .parts = {a, b}, .op = Op::Add, .commutes = true});
}

Pattern operator*(const Pattern& a, const Pattern& b) {
  return from({.kind = Kind::Node, .parts = {a, b}, .op = Op::Mul, .commutes = true});
}

Pattern operator-(const Pattern& a, const Pattern& b) { return node(Op::Sub, {a, b}); }
Pattern operator/(const Pattern& a, const Pattern& b) { return node(Op::Div, {a, b}); }
Pattern operator-(const Pattern& a) { return node(Op::Neg, {a}); }

Value fuse(const Fusion& fusion, Value value) {
  Match match(value);
  Value result;
  Matcher(match).fits(fusion.pattern, value, [&] {
    if (fusion.condition == nullptr || fusion.condition(match)) result = fusion.result(match);
    return static_cast<bool>(result);
  });
  return result;
}

}  // namespace opcast::pattern
