#include "partition/size_expression.h"

#include <algorithm>
#include <array>

#include "partition/partition.h"
#include "symbolic/polynomial.h"

namespace opcast {
namespace {

JsonText combined(std::string_view function, JsonItems operands) {
  if (operands.size() == 1) return operands.front();
  operands.insert(operands.begin(), function);
  return json_array(operands);
}

// Only the first `usable` sources may be read: each comes after those that it needs.
JsonText express(const Node& sizes, const Dim& dim, size_t usable);

JsonText read_source(const Node& sizes, size_t source) {
  const int64_t place = sizes.attributes.at("places").as_ints()[source];
  return json_array({place < 0 ? "element" : "axis", bundle_name(sizes.inputs[source]),
                     place < 0 ? -1 - place : place});
}

// A symbol that no tensor has alone is solved from a size such as 2*s + 1.
JsonText solve(const Node& sizes, const Dim& symbol, size_t usable) {
  const Dims& sources = sizes.attributes.at("sizes").as_dims();
  for (size_t i = 0; i < usable; ++i) {
    const auto at = [&](int64_t value) {
      return substitute(sources[i],
                        [&](const Dim& each) { return each == symbol ? Dim(value) : each; });
    };
    const Dim offset = at(0);
    const Dim factor = at(1) - offset;
    if (factor == 0 || offset + factor * symbol != sources[i]) continue;
    return combined("floordiv",
                    {combined("add", {read_source(sizes, i), express(sizes, -offset, i)}),
                     express(sizes, factor, i)});
  }
  throw InternalError(cat("no tensor tells the size ", symbol));
}

JsonText express(const Node& sizes, const Dim& dim, size_t usable) {
  if (dim.is_static()) return dim.value();
  const Dims& sources = sizes.attributes.at("sizes").as_dims();
  const auto source = static_cast<size_t>(std::ranges::find(sources, dim) - sources.begin());
  if (source < usable) return read_source(sizes, source);
  JsonItems operands;
  if (const Atom* atom = as_atom(dim)) {
    if (atom->kind == Atom::Kind::Symbol) return solve(sizes, dim, usable);
    constexpr std::array kFunctions = {"", "floordiv", "mod", "min", "max", "broadcast"};
    for (const Dim& operand : atom->operands) operands.push_back(express(sizes, operand, usable));
    return combined(kFunctions.at(static_cast<size_t>(atom->kind)), operands);
  }
  for (const Term& term : terms_of(dim)) {
    JsonItems factors;
    if (term.coefficient != 1 || term.factors.empty()) factors.emplace_back(term.coefficient);
    for (const AtomPtr& factor : term.factors)
      factors.push_back(express(sizes, from_atom(factor), usable));
    operands.push_back(combined("mul", factors));
  }
  return combined("add", operands);
}

}  // namespace

JsonText size_expression(const Node& sizes, const Dim& dim) {
  return express(sizes, dim, sizes.inputs.size());
}

}  // namespace opcast
