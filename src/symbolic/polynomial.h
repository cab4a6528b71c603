// The structure of a Dim, for the few places that take one apart.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "support/hash.h"
#include "symbolic/dim.h"

namespace opcast {

struct Atom {
  enum class Kind : uint8_t { Symbol, FloorDiv, Mod, Min, Max, Broadcast };
  Kind kind = Kind::Symbol;
  std::string name;  // of a symbol
  Dims operands;     // two; for Broadcast two or more
  Interval range;
  std::optional<int64_t> example;
  size_t hash = 0;
  int depth = 0;  // counts all nested atoms, which bounds the cost of a walk
};
using AtomPtr = std::shared_ptr<const Atom>;

struct Term {
  int64_t coefficient = 1;
  std::vector<AtomPtr> factors;  // sorted; empty for the constant term
};

// Terms are sorted, the constant first; no coefficient is 0, and some term has factors.
struct Polynomial {
  std::vector<Term> terms;
  Interval range;
  size_t hash = 0;
};

// Also for a constant: one term, or none for 0.
std::vector<Term> terms_of(const Dim& dim);
Dim from_terms(std::vector<Term> terms);
Dim from_atom(AtomPtr atom);
// The atom, if `dim` is exactly one; else null.
const Atom* as_atom(const Dim& dim);

// A total order on expressions.
int compare(const Atom& a, const Atom& b);
int compare(const Dim& a, const Dim& b);

}  // namespace opcast
