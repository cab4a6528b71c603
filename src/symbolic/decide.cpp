// Proves inequalities between sizes, by ranges and by splitting atoms into their cases.
#include <algorithm>

#include "symbolic/polynomial.h"

namespace opcast {
namespace {

// The cases double with each split, so a proof gets this many steps.
constexpr int kEffort = 48;

// Arithmetic on such an expression could wrap around and prove something false.
bool has_huge_coefficient(const Dim& dim) {
  constexpr int64_t kHuge = int64_t{1} << 40U;
  const auto is_huge = [](int64_t number) { return number > kHuge || number < -kHuge; };
  if (dim.is_static()) return is_huge(dim.value());
  return std::ranges::any_of(dim.polynomial()->terms,
                             [&](const Term& term) { return is_huge(term.coefficient); });
}

bool prove_not_negative(const Dim& dim, int& effort);

// Proves rest + coefficient * atom >= 0 from what the atom's operands say about it.
bool prove_by_bounding(const Dim& rest, int64_t coefficient, const Atom& atom, int& effort) {
  if (std::ranges::any_of(atom.operands, has_huge_coefficient)) return false;
  const auto holds_for = [&](const Dim& bound) {
    return prove_not_negative(rest + bound * coefficient, effort);
  };
  const Dims& operands = atom.operands;
  switch (atom.kind) {
    case Atom::Kind::Min:
    case Atom::Kind::Max:
      if ((atom.kind == Atom::Kind::Max) == (coefficient > 0))
        return std::ranges::any_of(operands, holds_for);
      return std::ranges::all_of(operands, holds_for);
    case Atom::Kind::Broadcast:
      return std::ranges::all_of(operands, holds_for);
    case Atom::Kind::Mod:
      return coefficient < 0 && operands[1].range().low >= 0 &&
             (holds_for(operands[1] - 1) ||
              (operands[0].range().low >= 0 && holds_for(operands[0])));
    case Atom::Kind::FloorDiv: {
      constexpr int64_t kSmall = 1 << 20;
      const Interval divisor = operands[1].range();
      if (divisor.low != divisor.high || divisor.low < 1 || divisor.low > kSmall) return false;
      // x - (d - 1) <= d * (x // d) <= x. The sum is an integer, so above -1 is enough.
      const Dim scaled_bound = coefficient > 0 ? operands[0] - (divisor.low - 1) : operands[0];
      return prove_not_negative(rest * divisor.low + scaled_bound * coefficient + (divisor.low - 1),
                                effort);
    }
    default:
      return false;
  }
}

bool prove_not_negative(const Dim& dim, int& effort) {
  if (has_huge_coefficient(dim)) return false;
  if (dim.range().low >= 0) return true;
  if (dim.range().high < 0 || --effort < 0 || dim.example().value_or(0) < 0) return false;
  constexpr int64_t kSmall = 1 << 20;
  return std::ranges::any_of(dim.polynomial()->terms, [&](const Term& term) {
    if (term.factors.size() != 1 || term.factors[0]->kind == Atom::Kind::Symbol) return false;
    return term.coefficient > -kSmall && term.coefficient < kSmall &&
           prove_by_bounding(dim - from_terms({term}), term.coefficient, *term.factors[0], effort);
  });
}

bool prove_not_negative(const Dim& dim) {
  int effort = kEffort;
  return prove_not_negative(dim, effort);
}

}  // namespace

std::optional<bool> decide_less_equal(const Dim& a, const Dim& b) {
  if (a.range().high <= b.range().low || a == b) return true;
  if (a.range().low > b.range().high) return false;
  if (has_huge_coefficient(a) || has_huge_coefficient(b)) return std::nullopt;
  const Dim slack = b - a;
  if (prove_not_negative(slack)) return true;
  if (prove_not_negative(-1 - slack)) return false;
  return std::nullopt;
}

std::optional<bool> decide_equal(const Dim& a, const Dim& b) {
  if (a == b) return true;
  const std::optional<bool> at_most = decide_less_equal(a, b);
  const std::optional<bool> at_least = decide_less_equal(b, a);
  if (at_most == false || at_least == false) return false;
  if (at_most && at_least) return true;

  // 4*x is never 1 or 6.
  const std::vector<Term> terms = terms_of(a - b);
  if (terms.size() == 2 && terms[0].factors.empty() && terms[1].coefficient != -1 &&
      terms[0].coefficient % terms[1].coefficient != 0) {
    return false;
  }
  return std::nullopt;
}

}  // namespace opcast
