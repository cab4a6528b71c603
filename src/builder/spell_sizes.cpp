// Turns symbolic sizes into Shape, Gather, arithmetic and Concat nodes.
#include <algorithm>

#include "builder/ops.h"
#include "builder/size_table.h"
#include "support/error.h"

namespace opcast {
namespace {

bool has_only_symbols(const Dim& dim) {
  return std::ranges::all_of(dim.polynomial()->terms, [](const Term& term) {
    return std::ranges::all_of(
        term.factors, [](const AtomPtr& atom) { return atom->kind == Atom::Kind::Symbol; });
  });
}

}  // namespace

// Sizes are computed either as scalars or as one-element vectors, which Concat takes as they are.
// The builder's reuse of equal nodes keeps each Shape and each product to one node.
class SizeSpeller {
 public:
  SizeSpeller(const SizeTable& table, Builder& b, bool as_scalar)
      : table_(table), b_(b), as_scalar_(as_scalar) {}

  Value one(const Dim& dim) {
    if (dim.is_static()) return as_scalar_ ? b_.integer(dim.value()) : b_.ints({dim.value()});
    if (const std::optional<SizeTable::Entry> entry = entry_to_read(dim)) return solved(*entry);
    const Atom* atom = as_atom(dim);
    return atom ? applied(*atom) : summed(dim);
  }

  Value all(const Dims& dims) {
    Values parts;
    for (size_t next = 0; next < dims.size();) {
      // Neighbours that are constants, or axes of one tensor, share a node.
      const Value tensor = axis_of(dims[next]).first;
      Ints run;
      for (; next < dims.size(); ++next) {
        const auto [source, axis] = axis_of(dims[next]);
        if (tensor ? source != tensor : !dims[next].is_static()) break;
        run.push_back(tensor ? axis : dims[next].value());
      }
      if (run.empty()) {
        parts.push_back(one(dims[next++]));
      } else {
        parts.push_back(tensor ? read_axes(tensor, run) : b_.ints(run));
      }
    }
    return concat(parts, 0);
  }

 private:
  // Sums and products of symbols are cheap to compute. For anything else, reading it from a tensor
  // takes fewer nodes, and none that an old opset lacks. A copy, since building changes the table.
  std::optional<SizeTable::Entry> entry_to_read(const Dim& dim) const {
    const SizeTable::Entry* entry = dim.is_static() ? nullptr : table_.find(dim);
    if (!entry) return std::nullopt;
    const auto is_known = [&](const Dim& symbol) { return table_.find(symbol) != nullptr; };
    const bool is_cheap = !as_atom(dim) && has_only_symbols(dim);
    if (is_cheap && std::ranges::all_of(dim.symbols(), is_known) && !is_input_axis(entry->source)) {
      return std::nullopt;
    }
    return *entry;
  }

  static bool is_input_axis(const SizeSource& source) { return !source.value->producer; }

  std::pair<Value, int64_t> axis_of(const Dim& dim) const {
    const std::optional<SizeTable::Entry> entry = entry_to_read(dim);
    if (!entry || !entry->is_direct() || entry->source.is_element) return {};
    return {entry->source.value, entry->source.index};
  }

  Value read_axes(Value tensor, const Ints& axes) {
    const Value shape = b_.emit(Op::Shape, {tensor});
    return axes == axis_range(0, tensor.rank()) ? shape : gather(shape, b_.ints(axes), 0);
  }

  Value read(const SizeSource& source) {
    if (!source.is_element) {
      if (!as_scalar_) return read_axes(source.value, {source.index});
      return gather(b_.emit(Op::Shape, {source.value}), one(source.index), 0);
    }
    const Value elements = cast(source.value, DType::I64);
    if (elements.rank() == 0) return as_scalar_ ? elements : unsqueeze(elements, {0});
    return !as_scalar_ && elements.dim(0) == 1 ? elements : gather(elements, one(source.index), 0);
  }

  Value solved(const SizeTable::Entry& entry) {
    Value size = read(entry.source);
    if (entry.offset != 0) size = size - one(entry.offset);
    return entry.divisor == 1 ? size : size / one(entry.divisor);
  }

  Value summed(const Dim& dim) {
    std::vector<Term> terms = terms_of(dim);
    // With a positive product first, each later sign becomes Add or Sub.
    std::ranges::stable_partition(
        terms, [](const Term& term) { return term.coefficient > 0 && !term.factors.empty(); });
    Value sum = multiplied(terms.front());
    for (size_t i = 1; i < terms.size(); ++i) {
      Term& term = terms[i];
      const bool subtracts = term.coefficient < 0 && term.coefficient != Interval::kMin;
      if (subtracts) term.coefficient = -term.coefficient;
      sum = binary(subtracts ? Op::Sub : Op::Add, sum, multiplied(term));
    }
    return sum;
  }

  Value multiplied(const Term& term) {
    Value result;
    const auto times = [&](Value factor) { result = result ? result * factor : factor; };
    for (const AtomPtr& atom : term.factors) {
      if (table_.knows(from_atom(atom))) times(one(from_atom(atom)));
    }
    if (const Dim rest = table_.split_product(term).second; rest != 1) {
      const SizeTable::Entry* entry = table_.find(rest);
      check_invariant(entry != nullptr, "a size has no source");
      times(solved(SizeTable::Entry(*entry)));
    }
    if (term.coefficient != 1 || !result) times(one(term.coefficient));
    return result;
  }

  Value applied(const Atom& atom) {
    check_invariant(atom.kind != Atom::Kind::Symbol, "a symbol has no source");
    if (atom.kind == Atom::Kind::FloorDiv) return floor_divided(atom.operands[0], atom.operands[1]);
    const bool none_is_empty =
        std::ranges::all_of(atom.operands, [](const Dim& dim) { return known_le(1, dim); });
    Value result = one(atom.operands[0]);
    for (size_t i = 1; i < atom.operands.size(); ++i) {
      const Value next = one(atom.operands[i]);
      if (atom.kind == Atom::Kind::Mod) {
        result = remainder(result, next);
      } else if (atom.kind == Atom::Kind::Min) {
        result = minimum(result, next);
      } else if (atom.kind == Atom::Kind::Max || none_is_empty) {
        result = maximum(result, next);
      } else {
        result = where(equal(result, 1), next, result);
      }
    }
    return result;
  }

  // Div truncates, which is the same as rounding down while nothing is negative.
  Value floor_divided(const Dim& a, const Dim& b) {
    constexpr int64_t kLargestShift = 1 << 20;
    const int64_t lowest = a.range().low;
    if (lowest < 0 && lowest > -kLargestShift && b.is_static() && b.value() > 0) {
      const Dim shift = ceil_div(-lowest, b);
      const Value quotient = one(a + shift * b) / Operand(b);
      return quotient - shift;
    }
    const Value dividend = one(a);
    return binary(lowest >= 0 && known_le(0, b) ? Op::Div : Op::FloorDiv, dividend, one(b));
  }

  const SizeTable& table_;
  Builder& b_;
  bool as_scalar_;
};

Value SizeTable::spell_out(Builder& b, const Dims& dims, bool as_scalar) const {
  SizeSpeller speller(*this, b, as_scalar);
  return as_scalar ? speller.one(dims.front()) : speller.all(dims);
}

}  // namespace opcast
