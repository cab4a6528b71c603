// The operations that are not polynomial. Each simplifies what it can and leaves an atom.
#include <algorithm>
#include <numeric>
#include <utility>

#include "support/error.h"
#include "symbolic/interval.h"
#include "symbolic/polynomial.h"

namespace opcast {
namespace {

using Kind = Atom::Kind;
constexpr int kMostAtoms = 2000;

Dim make_atom(Kind kind, Dims operands, Interval range, std::optional<int64_t> example) {
  if (range.low == range.high) return range.low;
  auto atom = std::make_shared<Atom>();
  atom->kind = kind;
  atom->hash = static_cast<size_t>(kind);
  for (const Dim& operand : operands) {
    atom->hash = mix_hash(atom->hash, operand.hash());
    for (const Term& term : terms_of(operand)) {
      for (const AtomPtr& factor : term.factors) atom->depth += 1 + factor->depth;
    }
  }
  require(atom->depth <= kMostAtoms, "a size is too complex an expression",
          "pin its axes to one size");
  atom->operands = std::move(operands);
  atom->range = range;
  atom->example = example;
  return from_atom(std::move(atom));
}

std::optional<int64_t> example_of(Dim (*operation)(const Dim&, const Dim&), const Dim& a,
                                  const Dim& b) {
  const auto x = a.example();
  const auto y = b.example();
  const bool divides =
      operation == &mod || operation == static_cast<decltype(operation)>(&floor_div);
  if (!x || !y || (divides && *y == 0)) return std::nullopt;
  return operation(*x, *y).value();
}

std::optional<Term> divide_term(Term term, const Term& divisor) {
  if (floor_remainder(term.coefficient, divisor.coefficient) != 0) return std::nullopt;
  term.coefficient = floor_quotient(term.coefficient, divisor.coefficient);
  for (const AtomPtr& factor : divisor.factors) {
    const auto match = std::ranges::find_if(
        term.factors, [&](const AtomPtr& own) { return compare(*own, *factor) == 0; });
    if (match == term.factors.end()) return std::nullopt;
    term.factors.erase(match);
  }
  return term;
}

// Long division that leaves no remainder.
std::optional<Dim> exact_quotient(Dim dividend, const Dim& divisor) {
  constexpr int kMostSteps = 256;
  const Term leading = terms_of(divisor).back();
  Dim quotient = 0;
  for (int step = 0; step < kMostSteps; ++step) {
    if (dividend == 0) return quotient;
    const std::optional<Term> term = divide_term(terms_of(dividend).back(), leading);
    if (!term) break;
    const Dim part = from_terms({*term});
    quotient = quotient + part;
    dividend = dividend - part * divisor;
  }
  return std::nullopt;
}

// dividend = divisor * whole + rest, with the constant of `rest` in [0, divisor).
std::pair<Dim, Dim> split_multiples(const Dim& dividend, int64_t divisor) {
  std::vector<Term> whole;
  for (const Term& term : terms_of(dividend)) {
    if (term.factors.empty() || term.coefficient % divisor == 0) {
      whole.push_back({floor_quotient(term.coefficient, divisor), term.factors});
    }
  }
  const Dim quotient = from_terms(std::move(whole));
  return {quotient, dividend - quotient * divisor};
}

// The part of `dim` that is one floor division by a constant, if it has one.
const Atom* inner_division(const Dim& dim, Dim& others) {
  for (const Term& term : terms_of(dim)) {
    if (term.coefficient != 1 || term.factors.size() != 1) continue;
    const Atom* atom = term.factors.front().get();
    if (atom->kind == Kind::FloorDiv && atom->operands[1].is_static()) {
      others = dim - from_terms({term});
      return atom;
    }
  }
  return nullptr;
}

Dim divide_by_positive(const Dim& dividend, int64_t divisor) {
  auto [whole, rest] = split_multiples(dividend, divisor);
  if (rest.is_static()) return whole;

  // (g*x + c) // (g*d) = (x + c // g) // d
  std::vector<Term> terms = terms_of(rest);
  int64_t common = divisor;
  for (const Term& term : terms) {
    if (!term.factors.empty()) common = std::gcd(common, term.coefficient % divisor);
  }
  if (common > 1) {
    for (Term& term : terms) term.coefficient = floor_quotient(term.coefficient, common);
    return whole + floor_div(from_terms(std::move(terms)), divisor / common);
  }

  // (x // a + y) // d = (x + a*y) // (a*d), which keeps a chain of strides to one division.
  constexpr int64_t kSmall = int64_t{1} << 24U;
  Dim others;
  const Atom* inner = inner_division(rest, others);
  if (inner != nullptr && divisor < kSmall && inner->operands[1].value() > 0 &&
      inner->operands[1].value() < kSmall) {
    const Dim& first = inner->operands[1];
    return whole + floor_div(inner->operands[0] + first * others, first * divisor);
  }
  return whole + make_atom(Kind::FloorDiv, {rest, divisor},
                           floor_div(rest.range(), Interval{divisor, divisor}),
                           example_of(floor_div, rest, divisor));
}

Dims ordered(const Dim& a, const Dim& b) { return compare(a, b) < 0 ? Dims{a, b} : Dims{b, a}; }

// As a slice's length is. It is then 1 wherever `size` is, and so never stretches it.
bool is_clamp_of(const Dim& clamped, const Dim& size) {
  const Atom* atom = as_atom(clamped);
  if (atom == nullptr || (atom->kind != Kind::Min && atom->kind != Kind::Max)) return false;
  const Dims& sides = atom->operands;
  if (sides[0] != size && sides[1] != size) return false;
  const Dim& bound = sides[sides[0] == size ? 1 : 0];
  return atom->kind == Kind::Min ? known_le(1, bound) : known_le(bound, 1);
}

// x + k, if `dim` is max(x, 0) + k and k does not exceed `floor`. This keeps the length of a chain
// of slices to one atom.
std::optional<Dim> without_floor(const Dim& dim, const Dim& floor) {
  const std::vector<Term> terms = terms_of(dim);
  if (terms.size() != 2 || !terms[0].factors.empty() || terms[0].coefficient > 0)
    return std::nullopt;
  const Dim offset = terms[0].coefficient;
  const Dim rest = dim - offset;
  const Atom* atom = as_atom(rest);
  if (atom == nullptr || atom->kind != Kind::Max) return std::nullopt;
  const size_t bound = atom->operands[0].is_static() ? 0 : 1;
  if (atom->operands[bound] != 0 || !known_le(offset, floor) ||
      atom->operands[1 - bound].range().low == Interval::kMin)
    return std::nullopt;
  return atom->operands[1 - bound] + offset;
}

}  // namespace

Dim floor_div(const Dim& a, const Dim& b) {
  require(b != 0, "it divides an integer by zero");
  if (a.is_static() && b.is_static()) return floor_quotient(a.value(), b.value());
  if (b.is_static() && b.value() > 0) return divide_by_positive(a, b.value());
  if (b.is_static() && b.value() > Interval::kMin) return floor_div(-a, -b);
  if (const std::optional<Dim> exact = exact_quotient(a, b)) return *exact;
  if (known_le(b, a) && known_lt(a - b, b)) return 1;  // as in the length of range(0, n, n)
  return make_atom(Kind::FloorDiv, {a, b}, floor_div(a.range(), b.range()),
                   example_of(floor_div, a, b));
}

Dim mod(const Dim& a, const Dim& b) {
  require(b != 0, "it divides an integer by zero");
  if (a.is_static() && b.is_static()) return floor_remainder(a.value(), b.value());
  if (exact_quotient(a, b)) return 0;
  Dim rest = b.is_static() && b.value() > 0 ? split_multiples(a, b.value()).second : a;
  if (known_le(0, rest) && known_lt(rest, b)) return rest;
  Interval range;
  if (b.range().low >= 0) range = {0, std::max<int64_t>((b - 1).range().high, 0)};
  return make_atom(Kind::Mod, {rest, b}, range, example_of(mod, rest, b));
}

Dim ceil_div(const Dim& a, const Dim& b) {
  if (b == 1) return a;
  const bool may_overflow = a.is_static() && b.is_static();
  return !may_overflow && known_le(0, b) ? floor_div(a + b - 1, b) : -floor_div(-a, b);
}

Dim min(const Dim& a, const Dim& b) {
  if (known_le(a, b)) return a;
  if (known_le(b, a)) return b;
  const Interval range = {std::min(a.range().low, b.range().low),
                          std::min(a.range().high, b.range().high)};
  return make_atom(Kind::Min, ordered(a, b), range, example_of(min, a, b));
}

Dim max(const Dim& a, const Dim& b) {
  if (known_le(b, a)) return a;
  if (known_le(a, b)) return b;
  if (const std::optional<Dim> inner = b.is_static() ? without_floor(a, b) : std::nullopt)
    return max(*inner, b);
  const Interval range = {std::max(a.range().low, b.range().low),
                          std::max(a.range().high, b.range().high)};
  return make_atom(Kind::Max, ordered(a, b), range, example_of(max, a, b));
}

Dim broadcast(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1 || b.is_static()) return b;
  if (known_different(a, 1)) return a;
  if (known_different(b, 1)) return b;
  if (is_clamp_of(b, a)) return a;
  if (is_clamp_of(a, b)) return b;
  Dims operands;
  for (const Dim& side : {a, b}) {
    const Atom* atom = as_atom(side);
    const Dims parts =
        atom != nullptr && atom->kind == Kind::Broadcast ? atom->operands : Dims{side};
    operands.insert(operands.end(), parts.begin(), parts.end());
  }
  std::ranges::sort(operands, [](const Dim& x, const Dim& y) { return compare(x, y) < 0; });
  operands.erase(std::unique(operands.begin(), operands.end()), operands.end());
  const Interval range = {std::max<int64_t>(std::min(a.range().low, b.range().low), 0),
                          std::max(a.range().high, b.range().high)};
  return make_atom(Kind::Broadcast, std::move(operands), range, example_of(broadcast, a, b));
}

Dim indicator_less(const Dim& a, const Dim& b) {
  if (const std::optional<bool> at_least = decide_less_equal(b, a)) return *at_least ? 0 : 1;
  return min(max(b - a, 0), 1);
}

}  // namespace opcast
