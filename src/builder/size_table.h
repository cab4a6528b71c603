// Knows where each symbolic size can be read at run time, and computes others from those.
#pragma once

#include <cstddef>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "ir/graph.h"
#include "symbolic/polynomial.h"

namespace opcast {

// `dim` is the size of an axis of `value`, or one of its elements.
struct SizeSource {
  Dim dim;
  Value value;
  int64_t index = 0;
  bool is_element = false;
};

// Scoped: `forget_since` undoes what was learnt in a region, or in an attempt that was given up.
class SizeTable {
 public:
  // The first source of a size stays. A size such as 2*s+1 also gives away s.
  void learn(const SizeSource& source);
  // Learns from `type` and `contents`, which describe `value`.
  void learn(Value value, const Type& type, const Dims* contents);

  size_t mark() const { return log_.size(); }
  void forget_since(size_t mark);

  // The sources from which `dims` follow, each after those it needs; nothing if some is unknown.
  std::optional<std::vector<SizeSource>> sources_of(const Dims& dims) const;

  // Builds `dims` from Shape nodes and arithmetic, as a vector, or as a scalar if there is one.
  // `sources_of` must have succeeded.
  Value spell_out(Builder& b, const Dims& dims, bool as_scalar) const;

 private:
  friend class SizeSpeller;

  // The size is (source.dim - offset) / divisor.
  struct Entry {
    SizeSource source;
    Dim offset = 0;
    Dim divisor = 1;

    bool is_direct() const { return offset == 0 && divisor == 1; }
  };
  struct Hash {
    size_t operator()(const Dim& dim) const { return dim.hash(); }
  };

  const Entry* find(const Dim& dim) const;
  void set(const Dim& dim, Entry entry);
  void solve(const SizeSource& source);
  bool knows(const Dim& dim) const;
  // A product as the part that follows from its single factors, and the rest.
  std::pair<Dim, Dim> split_product(const Term& term) const;
  bool collect(const Dim& dim, std::vector<SizeSource>& into) const;
  bool collect_parts(const Dim& dim, std::vector<SizeSource>& into) const;
  bool collect_entry(const Dim& dim, std::vector<SizeSource>& into) const;

  std::unordered_map<Dim, Entry, Hash> entries_;
  mutable Dims solving_;  // the entries that `collect_entry` is inside
  std::vector<std::pair<Dim, std::optional<Entry>>> log_;  // what each change overwrote
};

}  // namespace opcast
