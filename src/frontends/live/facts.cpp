#include "frontends/live/facts.h"

#include <algorithm>
#include <functional>

#include "builder/ops.h"
#include "symbolic/polynomial.h"

namespace opcast::live {
namespace {

// `size` == 0, or `size` >= 0, or the opposite of that.
struct Relation {
  Dim size;
  bool is_equality = false;
  bool is_negated = false;
};

std::optional<Dim> size_in(Value value) {
  const Dims* contents = value.contents();
  if (contents == nullptr || contents->size() != 1) return std::nullopt;
  return contents->front();
}

std::optional<Relation> as_relation(Value condition) {
  const Node* node = condition->producer;
  if (node == nullptr || node->inputs.empty()) return std::nullopt;
  const std::optional<Dim> left = size_in(node->input(0));
  if (left && node->op == Op::Cast) return Relation{*left, true, true};
  const std::optional<Dim> right = node->input(1) ? size_in(node->input(1)) : std::nullopt;
  if (!left || !right) return std::nullopt;
  switch (node->op) {
    case Op::Equal:
      return Relation{*left - *right, true};
    case Op::Less:
      return Relation{*right - *left - 1};
    case Op::LessOrEqual:
      return Relation{*right - *left};
    case Op::Greater:
      return Relation{*left - *right - 1};
    case Op::GreaterOrEqual:
      return Relation{*left - *right};
    default:
      return std::nullopt;
  }
}

std::optional<bool> flipped(std::optional<bool> answer, bool flip = true) {
  return answer ? std::optional(*answer != flip) : std::nullopt;
}

// Three-valued logic over Not, And and Or. `ask` answers for each part first.
std::optional<bool> evaluate(Value condition, const std::function<std::optional<bool>(Value)>& ask,
                             int depth = 0) {
  constexpr int kDeepest = 8;
  if (const std::optional<double> number = constant_number(condition)) return *number != 0;
  if (const std::optional<bool> answer = ask(condition)) return answer;
  const Node* node = condition->producer;
  if (node == nullptr || depth == kDeepest) return std::nullopt;
  if (node->op == Op::Not) return flipped(evaluate(node->input(0), ask, depth + 1));
  if (node->op != Op::And && node->op != Op::Or) return std::nullopt;
  const bool decisive = node->op == Op::Or;
  const std::optional<bool> left = evaluate(node->input(0), ask, depth + 1);
  const std::optional<bool> right = evaluate(node->input(1), ask, depth + 1);
  if (left == decisive || right == decisive) return decisive;
  return left && right ? left : std::nullopt;
}

// The symbol that is all of `term` but for its coefficient.
std::optional<Dim> lone_symbol(const Term& term) {
  if (term.factors.size() != 1 || term.factors[0]->kind != Atom::Kind::Symbol) return std::nullopt;
  return from_atom(term.factors[0]);
}

}  // namespace

void Facts::define(const Dim& symbol, const Dim& meaning) {
  definitions_.emplace_back(symbol, meaning);
}

Dim Facts::refine(Dim size) const {
  try {
    for (const auto& definition : definitions_) {
      const Dims symbols = size.symbols();
      if (std::ranges::find(symbols, definition.first) == symbols.end()) continue;
      size = substitute(size, [&](const Dim& symbol) {
        return symbol == definition.first ? definition.second : symbol;
      });
    }
  } catch (const Declined&) {
    return size;  // it divides by zero on this path, so nothing follows
  }
  const auto is_this = [&](const Dim& other) { return other == size || other == -size; };
  return std::ranges::any_of(zero_, is_this) ? Dim(0) : size;
}

Dims Facts::symbols() const {
  Dims all;
  for (const auto& definition : definitions_)
    std::ranges::copy(definition.second.symbols(), std::back_inserter(all));
  return all;
}

std::optional<bool> Facts::is_not_negative(const Dim& size) const {
  if (const std::optional<bool> known = decide_less_equal(0, size)) return known;
  for (const Dim& fact : not_negative_) {
    const Dim bound = refine(fact);
    if (known_le(bound, size)) return true;
    if (known_lt(size, -bound)) return false;
  }
  return std::nullopt;
}

std::optional<bool> Facts::is_zero(const Dim& size) const {
  if (const std::optional<bool> known = decide_equal(size, 0)) return known;
  for (const Dim& fact : not_zero_) {
    const Dim other = refine(fact);
    if (other == size || other == -size) return false;
  }
  const std::optional<bool> at_least = is_not_negative(size);
  const std::optional<bool> at_most = is_not_negative(-size);
  if (at_least == false || at_most == false) return false;
  return at_least && at_most ? at_least : std::nullopt;
}

std::optional<bool> Facts::decide(Value condition) const {
  return evaluate(condition, [&](Value part) -> std::optional<bool> {
    for (const auto& [known, holds] : conditions_) {
      if (known == part) return holds;
    }
    const std::optional<Relation> relation = as_relation(part);
    if (!relation) return std::nullopt;
    const Dim size = refine(relation->size);
    return flipped(relation->is_equality ? is_zero(size) : is_not_negative(size),
                   relation->is_negated);
  });
}

void Facts::assume_not_negative(const Dim& size) {
  if (size.is_static()) return;
  if (size.range().high == 0) {
    assume_zero(size);
    return;
  }
  const Term last = terms_of(size).back();
  const Dim rest = size - from_terms({last});
  const std::optional<Dim> symbol = lone_symbol(last);
  if (!symbol || !rest.is_static()) {
    not_negative_.push_back(size);
    return;
  }
  Interval range = symbol->range();
  if (last.coefficient > 0) {
    range.low = std::max(range.low, ceil_div(-rest, last.coefficient).value());
  } else {
    range.high = std::min(range.high, floor_div(rest, -last.coefficient).value());
  }
  define(*symbol,
         range.low >= range.high ? Dim(range.low) : Dim::symbol(*symbol->symbol_name(), range));
}

// A size that repeats as its one symbol grows, and is 0 once in each period, gives the symbol a
// step.
bool Facts::assume_multiple(const Dim& size) {
  constexpr int64_t kLongestPeriod = 1024;
  const Dims symbols = size.symbols();
  if (symbols.size() != 1) return false;
  const Dim& symbol = symbols.front();
  const Interval range = symbol.range();
  if (range.low == Interval::kMin) return false;
  const auto at = [&](const Dim& value) {
    return substitute(size, [&](const Dim&) { return value; });
  };
  try {
    Ints zeros;
    for (int64_t i = 0; i < 2 * kLongestPeriod && zeros.size() < 2; ++i) {
      if (at(range.low + i) == 0) zeros.push_back(range.low + i);
    }
    if (zeros.size() < 2 || zeros[0] > range.high) return false;
    const int64_t period = zeros[1] - zeros[0];
    const int64_t most =
        range.high == Interval::kMax ? range.high : (range.high - zeros[0]) / period;
    const Dim count = Dim::symbol(cat(*symbol.symbol_name(), " by ", period), {0, most});
    const Dim anywhere = Dim::symbol("any count");
    for (int64_t rest = 0; rest < period; ++rest) {
      if (decide_equal(at(anywhere * period + zeros[0] + rest), 0) != (rest == 0)) return false;
    }
    define(symbol, most == 0 ? Dim(zeros[0]) : count * period + zeros[0]);
    return true;
  } catch (const Declined&) {
    return false;  // it divides by zero somewhere
  }
}

void Facts::assume_zero(const Dim& size) {
  for (const Term& term : terms_of(size)) {
    const std::optional<Dim> symbol = lone_symbol(term);
    if (!symbol) continue;
    const Dim rest = from_terms({term}) - size;
    const Dims others = rest.symbols();
    if (mod(rest, term.coefficient) == 0 && std::ranges::find(others, *symbol) == others.end()) {
      define(*symbol, floor_div(rest, term.coefficient));
      return;
    }
  }
  if (!assume_multiple(size)) zero_.push_back(size);
}

bool Facts::assume(Value condition, bool holds) {
  conditions_.emplace_back(condition, holds);
  if (const Node* negation = condition.produced_by(Op::Not))
    return assume(negation->input(0), !holds);
  const std::optional<Relation> relation = as_relation(condition);
  if (!relation) return false;
  const size_t known = definitions_.size() + zero_.size();
  const Dim size = refine(relation->size);
  const bool is_true = holds != relation->is_negated;
  if (!relation->is_equality) {
    assume_not_negative(is_true ? size : -size - 1);
  } else if (is_true) {
    assume_zero(size);
  } else if (is_not_negative(size) == true) {
    assume_not_negative(size - 1);
  } else if (is_not_negative(-size) == true) {
    assume_not_negative(-size - 1);
  } else {
    not_zero_.push_back(size);
  }
  return definitions_.size() + zero_.size() > known;
}

std::string describe_condition(Value condition) {
  const Node* negation = condition.produced_by(Op::Not);
  const std::optional<Relation> relation = as_relation(negation ? negation->input(0) : condition);
  if (!relation) return {};
  Dim left = 0;
  for (const Term& term : terms_of(relation->size)) {
    if (term.coefficient > 0) left = left + from_terms({term});
  }
  const bool is_negated = relation->is_negated != (negation != nullptr);
  const char* sign = relation->is_equality ? (is_negated ? "!=" : "==") : (is_negated ? "<" : ">=");
  return cat(left, " ", sign, " ", left - relation->size);
}

std::optional<bool> in_the_example(Value condition) {
  return evaluate(condition, [](Value part) -> std::optional<bool> {
    const std::optional<Relation> relation = as_relation(part);
    const std::optional<int64_t> size = relation ? relation->size.example() : std::nullopt;
    if (!relation || !size) return std::nullopt;
    return (relation->is_equality ? *size == 0 : *size >= 0) != relation->is_negated;
  });
}

}  // namespace opcast::live
