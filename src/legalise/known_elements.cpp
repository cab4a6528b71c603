#include "legalise/known_elements.h"

#include <algorithm>
#include <optional>

#include "formulas/numerics.h"

namespace opcast {
namespace {

constexpr int kDeepest = 10;

std::optional<Floats> elements_of(Value x) {
  constexpr int64_t kMostToRead = 1 << 20;
  const Tensor* constant = x.constant();
  if (constant == nullptr || constant->numel() > kMostToRead) return std::nullopt;
  return constant->floats();
}

// The operands of which each element of `x` is a copy, or none if it is computed.
Values copied_from(Value x) {
  const Node* node = x->producer;
  if (node == nullptr) return {};
  if (node->op == Op::Where) return {node->input(1), node->input(2)};
  const bool moves = has_trait(node->op, kKeepsOrder) || node->op == Op::Transpose ||
                     node->op == Op::Expand || node->op == Op::Slice || node->op == Op::Gather;
  return moves ? Values{node->input(0)} : Values{};
}

bool may_hold(Value x, double number, int depth) {
  if (const std::optional<Floats> elements = elements_of(x))
    return std::ranges::find(*elements, number) != elements->end();
  const Values sources = depth > 0 ? copied_from(x) : Values{};
  return sources.empty() || std::ranges::any_of(sources, [&](Value from) {
           return may_hold(from, number, depth - 1);
         });
}

// No element of the float tensor `x` is less than this.
double lower_bound(Value x, int depth) {
  double bound = kInfinity;
  if (const std::optional<Floats> elements = elements_of(x)) {
    for (const double element : *elements) bound = std::min(bound, element);
    return bound;
  }
  if (depth == 0) return -kInfinity;
  if (const Node* sum = x.produced_by(Op::Add)) {
    bound = lower_bound(sum->input(0), depth - 1) + lower_bound(sum->input(1), depth - 1);
    // A sum that lies only a little beyond the lowest number is rounded to it.
    const double highest = highest_float(x.dtype());
    const double epsilon = float_epsilon(x.dtype());
    if (!(-bound - highest < highest / 4 * epsilon)) return -kInfinity;
    return std::max(-highest, bound * (bound < 0 ? 1 + epsilon : 1 - epsilon));
  }
  const Values sources = copied_from(x);
  for (const Value from : sources) bound = std::min(bound, lower_bound(from, depth - 1));
  return sources.empty() ? -kInfinity : bound;
}

}  // namespace

bool may_hold(Value x, double number) { return may_hold(x, number, kDeepest); }

bool may_hold_minus_infinity(Value x) { return lower_bound(x, kDeepest) == -kInfinity; }

}  // namespace opcast
