// The canonical form, and the ring operations on it.
#include "symbolic/polynomial.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "support/error.h"
#include "symbolic/effort.h"
#include "symbolic/interval.h"

namespace opcast {
namespace {

constexpr size_t kMostTerms = 4096;
constexpr size_t kMostFactors = 64;

thread_local uint64_t handled_terms = 0;

// Sizes are int64 at run time, and wrap around as those do.
int64_t wrapping_add(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}
int64_t wrapping_multiply(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

template <typename T>
int order(const T& a, const T& b) {
  return a < b ? -1 : b < a ? 1 : 0;
}

// By degree first, so that the last term leads in long division.
int compare_factors(const Term& a, const Term& b) {
  if (const int by_degree = order(a.factors.size(), b.factors.size())) return by_degree;
  for (size_t i = 0; i < a.factors.size(); ++i) {
    if (const int by_atom = compare(*a.factors[i], *b.factors[i])) return by_atom;
  }
  return 0;
}

// No two of the terms have the same factors.
Dim from_sorted_terms(std::vector<Term> terms) {
  handled_terms += terms.size();
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
  if (terms.empty()) return 0;
  if (terms.back().factors.empty()) return terms.back().coefficient;

  auto polynomial = std::make_shared<Polynomial>();
  polynomial->range = {0, 0};
  for (const Term& term : terms) {
    Interval range = {term.coefficient, term.coefficient};
    polynomial->hash = mix_hash(polynomial->hash, static_cast<size_t>(term.coefficient));
    for (const AtomPtr& factor : term.factors) {
      range = range * factor->range;
      polynomial->hash = mix_hash(polynomial->hash, factor->hash);
    }
    polynomial->range = polynomial->range + range;
  }
  polynomial->terms = std::move(terms);
  return Dim(std::move(polynomial));
}

// a + b * factor. Both are in order already, so one merge does it.
Dim add_multiple(const Dim& a, const Dim& b, int64_t factor) {
  const std::array<Term, 2> constants = {Term{a.is_static() ? a.value() : 0, {}},
                                         Term{b.is_static() ? b.value() : 0, {}}};
  const auto view = [](const Dim& dim, const Term& constant) {
    return dim.is_static() ? std::span(&constant, 1) : std::span(dim.polynomial()->terms);
  };
  const std::span<const Term> left = view(a, constants[0]);
  const std::span<const Term> right = view(b, constants[1]);
  std::vector<Term> terms;
  terms.reserve(left.size() + right.size());
  auto next = left.begin();
  for (const Term& term : right) {
    int place = 1;
    while (next != left.end() && (place = compare_factors(*next, term)) < 0)
      terms.push_back(*next++);
    int64_t coefficient = wrapping_multiply(term.coefficient, factor);
    if (place == 0) coefficient = wrapping_add(coefficient, next++->coefficient);
    if (coefficient != 0) terms.push_back({coefficient, term.factors});
  }
  terms.insert(terms.end(), next, left.end());
  require(terms.size() <= kMostTerms, "a size is too complex an expression");
  return from_sorted_terms(std::move(terms));
}

}  // namespace

int compare(const Atom& a, const Atom& b) {
  if (&a == &b) return 0;
  if (a.kind != b.kind) return order(a.kind, b.kind);
  if (a.kind == Atom::Kind::Symbol) return order(a.name, b.name);
  if (a.hash != b.hash) return order(a.hash, b.hash);
  if (a.operands.size() != b.operands.size()) return order(a.operands.size(), b.operands.size());
  for (size_t i = 0; i < a.operands.size(); ++i) {
    if (const int by_operand = compare(a.operands[i], b.operands[i])) return by_operand;
  }
  return 0;
}

int compare(const Dim& a, const Dim& b) {
  if (a.is_static() != b.is_static()) return a.is_static() ? 1 : -1;
  if (a.is_static()) return order(a.value(), b.value());
  if (a.polynomial() == b.polynomial()) return 0;
  const std::vector<Term>& x = a.polynomial()->terms;
  const std::vector<Term>& y = b.polynomial()->terms;
  if (x.size() != y.size()) return order(x.size(), y.size());
  for (size_t i = 0; i < x.size(); ++i) {
    if (const int by_factors = compare_factors(x[i], y[i])) return by_factors;
    if (x[i].coefficient != y[i].coefficient) return order(x[i].coefficient, y[i].coefficient);
  }
  return 0;
}

std::vector<Term> terms_of(const Dim& dim) {
  if (!dim.is_static()) return dim.polynomial()->terms;
  if (dim.value() == 0) return {};
  return {Term{dim.value(), {}}};
}

uint64_t terms_handled() { return handled_terms; }

Dim from_terms(std::vector<Term> terms) {
  handled_terms += terms.size();
  for (Term& term : terms) {
    require(term.factors.size() <= kMostFactors, "a size is too complex an expression");
    std::ranges::sort(term.factors,
                      [](const auto& a, const auto& b) { return compare(*a, *b) < 0; });
  }
  std::ranges::sort(terms, [](const Term& a, const Term& b) { return compare_factors(a, b) < 0; });
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (!merged.empty() && compare_factors(merged.back(), term) == 0) {
      merged.back().coefficient = wrapping_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  return from_sorted_terms(std::move(merged));
}

Dim from_atom(AtomPtr atom) { return from_sorted_terms({Term{1, {std::move(atom)}}}); }

const Atom* as_atom(const Dim& dim) {
  if (dim.is_static() || dim.polynomial()->terms.size() != 1) return nullptr;
  const Term& term = dim.polynomial()->terms.front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return wrapping_add(a.value(), b.value());
  if (a == 0 || b == 0) return a == 0 ? b : a;
  return add_multiple(a, b, 1);
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return wrapping_multiply(a.value(), b.value());
  if (a == 1 || b == 1) return a == 1 ? b : a;
  if (a.is_static()) return add_multiple(0, b, a.value());
  if (b.is_static()) return add_multiple(0, a, b.value());
  const std::vector<Term>& left = a.polynomial()->terms;
  const std::vector<Term>& right = b.polynomial()->terms;
  require(left.size() * right.size() <= kMostTerms, "a size is too complex an expression");
  std::vector<Term> terms;
  for (const Term& x : left) {
    for (const Term& y : right) {
      Term term = {wrapping_multiply(x.coefficient, y.coefficient), x.factors};
      term.factors.insert(term.factors.end(), y.factors.begin(), y.factors.end());
      terms.push_back(std::move(term));
    }
  }
  return from_terms(std::move(terms));
}

Dim operator-(const Dim& a) { return a * -1; }

Dim operator-(const Dim& a, const Dim& b) {
  return b.is_static() ? a + -b : add_multiple(a, b, -1);
}

}  // namespace opcast
