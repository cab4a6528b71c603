// Symbols, and the queries on a Dim.
#include "symbolic/dim.h"

#include <algorithm>
#include <utility>

#include "support/error.h"
#include "symbolic/polynomial.h"

namespace opcast {
namespace {

void collect_symbols(const Dim& dim, Dims& found) {
  if (dim.is_static()) return;
  for (const Term& term : dim.polynomial()->terms) {
    for (const AtomPtr& atom : term.factors) {
      for (const Dim& operand : atom->operands) collect_symbols(operand, found);
      const auto is_this = [&](const Dim& symbol) { return *symbol.symbol_name() == atom->name; };
      if (atom->kind == Atom::Kind::Symbol && std::ranges::none_of(found, is_this)) {
        found.push_back(from_atom(atom));
      }
    }
  }
}

Dim substitute_in(const AtomPtr& atom, const std::function<Dim(const Dim&)>& replacement) {
  if (atom->kind == Atom::Kind::Symbol) return replacement(from_atom(atom));
  Dim result = substitute(atom->operands.front(), replacement);
  for (size_t i = 1; i < atom->operands.size(); ++i) {
    const Dim next = substitute(atom->operands[i], replacement);
    switch (atom->kind) {
      case Atom::Kind::FloorDiv:
        result = floor_div(result, next);
        break;
      case Atom::Kind::Mod:
        result = mod(result, next);
        break;
      case Atom::Kind::Min:
        result = min(result, next);
        break;
      case Atom::Kind::Max:
        result = max(result, next);
        break;
      default:
        result = broadcast(result, next);
    }
  }
  return result;
}

std::string describe(const Atom& atom) {
  const std::string operands = "(" + join(atom.operands, ", ") + ")";
  switch (atom.kind) {
    case Atom::Kind::Symbol:
      return atom.name;
    case Atom::Kind::FloorDiv:
      return "floordiv" + operands;
    case Atom::Kind::Mod:
      return "mod" + operands;
    case Atom::Kind::Min:
      return "min" + operands;
    case Atom::Kind::Max:
      return "max" + operands;
    default:
      return "broadcast" + operands;
  }
}

}  // namespace

Dim Dim::symbol(std::string name, Interval range, std::optional<int64_t> example) {
  auto atom = std::make_shared<Atom>();
  for (const char letter : name)
    atom->hash = mix_hash(atom->hash, static_cast<unsigned char>(letter));
  atom->name = std::move(name);
  atom->range = range;
  atom->example = example;
  return from_atom(std::move(atom));
}

int64_t Dim::value() const {
  if (!is_static()) {
    decline(
        cat("it needs a fixed number where it has ", *this, ", which is known only at run time"),
        "pin that axis to one size");
  }
  return constant_;
}

const std::string* Dim::symbol_name() const {
  const Atom* atom = as_atom(*this);
  return atom != nullptr && atom->kind == Atom::Kind::Symbol ? &atom->name : nullptr;
}

Dims Dim::symbols() const {
  Dims found;
  collect_symbols(*this, found);
  return found;
}

Interval Dim::range() const {
  return is_static() ? Interval{constant_, constant_} : polynomial_->range;
}

std::optional<int64_t> Dim::example() const {
  if (is_static()) return constant_;
  Dim sum = 0;
  for (const Term& term : polynomial_->terms) {
    Dim value = term.coefficient;
    for (const AtomPtr& factor : term.factors) {
      if (!factor->example) return std::nullopt;
      value = value * *factor->example;
    }
    sum = sum + value;
  }
  return sum.value();
}

size_t Dim::hash() const {
  return is_static() ? static_cast<size_t>(constant_) : polynomial_->hash;
}

bool operator==(const Dim& a, const Dim& b) {
  if (a.is_static() || b.is_static())
    return a.polynomial_ == b.polynomial_ && a.constant_ == b.constant_;
  return a.hash() == b.hash() && compare(a, b) == 0;
}

Dim product(const Dims& dims) {
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

Dim substitute(const Dim& dim, const std::function<Dim(const Dim&)>& replacement) {
  if (dim.is_static()) return dim;
  Dim sum = 0;
  for (const Term& term : dim.polynomial()->terms) {
    Dim value = term.coefficient;
    for (const AtomPtr& factor : term.factors) value = value * substitute_in(factor, replacement);
    sum = sum + value;
  }
  return sum;
}

bool is_static(const Dims& dims) { return std::ranges::all_of(dims, &Dim::is_static); }

std::vector<int64_t> static_values(const Dims& dims) {
  std::vector<int64_t> values;
  values.reserve(dims.size());
  for (const Dim& dim : dims) values.push_back(dim.value());
  return values;
}

Dims to_dims(const std::vector<int64_t>& values) { return {values.begin(), values.end()}; }

std::string to_string(const Dim& dim) {
  if (dim.is_static()) return std::to_string(dim.value());
  std::vector<Term> terms = terms_of(dim);
  if (terms.front().factors.empty()) std::rotate(terms.begin(), terms.begin() + 1, terms.end());
  std::string text;
  for (const Term& term : terms) {
    const bool negative = term.coefficient < 0;
    text += text.empty() ? (negative ? "-" : "") : (negative ? " - " : " + ");
    std::vector<std::string> factors;
    const std::string magnitude = std::to_string(term.coefficient).substr(negative ? 1 : 0);
    if (magnitude != "1" || term.factors.empty()) factors.push_back(magnitude);
    for (const AtomPtr& factor : term.factors) factors.push_back(describe(*factor));
    text += join(factors, "*");
  }
  return text;
}

}  // namespace opcast
