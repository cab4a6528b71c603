#include "builder/size_table.h"

#include <algorithm>

namespace opcast {
namespace {

// Taking such an expression apart would cost more than keeping a tensor of that size alive.
bool is_deep(const Dim& dim) {
  constexpr int kDeep = 8;
  return std::ranges::any_of(dim.polynomial()->terms, [](const Term& term) {
    return std::ranges::any_of(term.factors,
                               [](const AtomPtr& atom) { return atom->depth > kDeep; });
  });
}

}  // namespace

const SizeTable::Entry* SizeTable::find(const Dim& dim) const {
  const auto found = entries_.find(dim);
  return found == entries_.end() ? nullptr : &found->second;
}

void SizeTable::set(const Dim& dim, Entry entry) {
  const Entry* old = find(dim);
  log_.emplace_back(dim, old ? std::optional<Entry>(*old) : std::nullopt);
  entries_.insert_or_assign(dim, std::move(entry));
}

void SizeTable::forget_since(size_t mark) {
  for (; log_.size() > mark; log_.pop_back()) {
    auto& [dim, old] = log_.back();
    if (old) {
      entries_.insert_or_assign(dim, std::move(*old));
    } else {
      entries_.erase(dim);
    }
  }
}

void SizeTable::learn(const SizeSource& source) {
  if (source.dim.is_static()) return;
  const Entry* old = find(source.dim);
  if (old && old->is_direct()) return;
  set(source.dim, {source});
  if (!as_atom(source.dim)) solve(source);
}

void SizeTable::learn(Value value, const Type& type, const Dims* contents) {
  // Complex and quantized values are views that no file will hold.
  if (type.kind != Type::Kind::Tensor || is_complex(type.dtype) || is_quantized(type.dtype)) return;
  for (size_t axis = 0; axis < type.shape.size(); ++axis) {
    if (!type.shape[axis].is_static()) learn({type.shape[axis], value, static_cast<int64_t>(axis)});
  }
  for (size_t i = 0; contents && i < contents->size(); ++i) {
    if (!knows((*contents)[i])) learn({(*contents)[i], value, static_cast<int64_t>(i), true});
  }
}

std::pair<Dim, Dim> SizeTable::split_product(const Term& term) const {
  Dim known = term.coefficient;
  Dim rest = 1;
  for (const AtomPtr& atom : term.factors) {
    const Dim factor = from_atom(atom);
    Dim& side = knows(factor) ? known : rest;
    side = side * factor;
  }
  return {known, rest};
}

// If all of the size but one product is known already, that product follows from it.
void SizeTable::solve(const SizeSource& source) {
  Dim unknown = 1;
  Dim divisor = 1;
  for (const Term& term : source.dim.polynomial()->terms) {
    const auto [known, rest] = split_product(term);
    if (rest == 1 || find(rest)) continue;
    if (unknown != 1) return;
    unknown = rest;
    divisor = known;
  }
  if (unknown == 1 || !known_different(divisor, 0)) return;
  set(unknown, {source, source.dim - divisor * unknown, divisor});
}

bool SizeTable::knows(const Dim& dim) const {
  std::vector<SizeSource> ignored;
  return dim.is_static() || find(dim) || collect(dim, ignored);
}

std::optional<std::vector<SizeSource>> SizeTable::sources_of(const Dims& dims) const {
  std::vector<SizeSource> sources;
  for (const Dim& dim : dims) {
    if (!collect(dim, sources)) return std::nullopt;
  }
  return sources;
}

// Symbols come first: most are read from the inputs, which leaves the optimiser a free hand.
bool SizeTable::collect(const Dim& dim, std::vector<SizeSource>& into) const {
  if (dim.is_static()) return true;
  if (is_deep(dim) && collect_entry(dim, into)) return true;
  const size_t before = into.size();
  if (collect_parts(dim, into)) return true;
  into.resize(before);
  return collect_entry(dim, into);
}

bool SizeTable::collect_parts(const Dim& dim, std::vector<SizeSource>& into) const {
  if (const Atom* atom = as_atom(dim)) {
    return atom->kind != Atom::Kind::Symbol &&
           std::ranges::all_of(atom->operands,
                               [&](const Dim& part) { return collect(part, into); });
  }
  for (const Term& term : dim.polynomial()->terms) {
    Dim rest = 1;
    for (const AtomPtr& atom : term.factors) {
      const Dim factor = from_atom(atom);
      if (!collect(factor, into)) rest = rest * factor;
    }
    if (rest != 1 && !collect_entry(rest, into)) return false;
  }
  return true;
}

bool SizeTable::collect_entry(const Dim& dim, std::vector<SizeSource>& into) const {
  const Entry* entry = find(dim);
  if (!entry) return false;
  const auto is_this = [&](const SizeSource& source) { return source.dim == entry->source.dim; };
  if (std::ranges::any_of(into, is_this)) return true;
  // s may follow from s + min(s, 4), if the second term can be read somewhere without s.
  if (std::ranges::find(solving_, dim) != solving_.end()) return false;
  solving_.push_back(dim);
  const bool is_known = collect(entry->offset, into) && collect(entry->divisor, into);
  solving_.pop_back();
  if (!is_known) return false;
  into.push_back(entry->source);
  return true;
}

}  // namespace opcast
