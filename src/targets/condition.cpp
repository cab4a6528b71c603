#include "targets/condition.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <unordered_set>

#include "targets/check.h"
#include "targets/onnx_schema.h"
#include "targets/table_text.h"

namespace opcast {
namespace {

using Match = Condition::Match;
using Term = Condition::Term;

constexpr int64_t kMostToRead = 64;
constexpr std::string_view kOperand = "input";
constexpr std::string_view kAxis = "dim";
constexpr auto kProperties = std::to_array<std::string_view>(
    {"opset", "op",      "inputs",   "outputs",   "lopsided", "dtype", "rank",  "size",  "length",
     "value", "dynamic", "constant", "broadcast", "outgrows", "inset", "inner", "whole", "ties",
     "data",  "scans",   "plain",    "masked",    "sizes",    "fence", "floats"});

std::optional<int64_t> whole_number(std::string_view word) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  if (error != std::errc() || end != word.data() + word.size()) return std::nullopt;
  return number;
}

// The 2 of "dim2".
std::optional<int64_t> number_after(std::string_view word, std::string_view prefix) {
  return word.starts_with(prefix) ? whole_number(word.substr(prefix.size())) : std::nullopt;
}

bool names_an_attribute(const Term& term) {
  return std::ranges::count(kProperties, term.property) == 0 && !number_after(term.property, kAxis);
}

Term parse_term(std::string_view word) {
  constexpr size_t kLongestPath = 4;
  const auto fail = [&](const char* problem) { throw FormatError(cat("'", word, "' ", problem)); };
  const size_t sign = word.find_first_of("=!<>");
  if (sign == std::string_view::npos) fail("has none of =, !=, < and >");
  Term term{.relation = word[sign]};
  if (term.relation == '!' && !word.substr(sign).starts_with("!=")) fail("has ! without =");
  for (const auto value : split_text(word.substr(sign + (term.relation == '!' ? 2 : 1)), '|')) {
    term.values.emplace_back(value);
  }
  std::vector<std::string_view> steps = split_text(word.substr(0, sign), '.');
  if (steps.empty() || term.values.empty()) fail("needs a property and a value");
  if ((term.relation == '<' || term.relation == '>') &&
      (term.values.size() > 1 || !whole_number(term.values[0]))) {
    fail("needs a whole number to compare with");
  }
  term.property = steps.back();
  steps.pop_back();
  if (steps.size() > kLongestPath) fail("looks back through more than four nodes");
  for (const std::string_view step : steps) {
    const std::optional<int64_t> index = number_after(step, kOperand);
    if (step != kOperand && (!index || *index < 0 || *index > INT32_MAX)) {
      fail("can only go through 'input', 'input0', 'input1' and so on");
    }
    term.path.push_back(index ? static_cast<int>(*index) : Term::kAnyOperand);
  }
  return term;
}

Match as_match(bool holds) { return holds ? Match::Yes : Match::No; }

// A list matches if any of its elements does.
Match compare_texts(const Strings& texts, const Term& term) {
  return as_match(std::ranges::any_of(texts, [&](const std::string& text) {
    if (term.relation == '=' || term.relation == '!') {
      return (std::ranges::count(term.values, text) != 0) == (term.relation == '=');
    }
    const double number = std::strtod(text.c_str(), nullptr);
    const auto bound = static_cast<double>(whole_number(term.values[0]).value_or(0));
    return term.relation == '<' ? number < bound : number > bound;
  }));
}

// A dynamic size matches only by > and by !=, since no graph can be spared every small size.
Match compare_size(const Dim& size, const Term& term) {
  if (size.is_static()) return compare_texts({to_string(size.value())}, term);
  if (term.relation != '>') return as_match(term.relation == '!');
  const int64_t bound = whole_number(term.values[0]).value_or(0);
  return known_le(size, bound) ? Match::No : known_lt(bound, size) ? Match::Yes : Match::Maybe;
}

// A tensor, with the nodes on both sides of it. Either may be null.
struct Place {
  Value value;
  const Tensor* constant = nullptr;
  const OnnxNode* producer = nullptr;
  const OnnxNode* user = nullptr;

  Dims shape() const { return value ? value.shape() : to_dims(constant->shape()); }
};

Match compare_elements(const Place& place, const Term& term) {
  Match match = Match::No;
  if (const Dims* contents = place.value ? place.value.contents() : nullptr) {
    for (const Dim& element : *contents) match = std::max(match, compare_size(element, term));
  } else if (place.constant != nullptr && place.constant->numel() <= kMostToRead) {
    for (const double element : place.constant->floats()) {
      match = std::max(match, compare_texts({to_string(element)}, term));
    }
  }
  return match;
}

// Whether some axis is longer than that of the user's first operand.
Match outgrows(const Dims& shape, const OnnxNode& user) {
  const Dims& first = user.inputs.at(0).value.shape();
  Match match = Match::No;
  for (size_t axis = 0; axis < std::min(shape.size(), first.size()); ++axis) {
    const std::optional<bool> fits = decide_less_equal(shape[axis], first[axis]);
    match = std::max(match, fits ? as_match(!*fits) : Match::Maybe);
  }
  return match;
}

// Whether some axis, other than the one that the user works along, differs from its first
// operand's.
bool is_inset(Dims shape, const OnnxNode& user) {
  const Dims& first = user.inputs.at(0).value.shape();
  const int64_t axis = user.attributes.int_or("axis", 0);
  const auto own = static_cast<size_t>(axis < 0 ? axis + std::ssize(first) : axis);
  if (own < std::min(shape.size(), first.size())) shape[own] = first[own];
  return shape != first;
}

bool holds_whole_numbers(const Tensor* constant) {
  return constant != nullptr && constant->numel() <= kMostToRead &&
         std::ranges::all_of(constant->floats(), [](double x) { return x == std::floor(x); });
}

// Whether `x` or a value that it is computed from is wanted. A Shape ends the search.
bool comes_from(Value x, bool (*is_wanted)(Value)) {
  std::unordered_set<const ValueInfo*> seen;
  for (Values pending = {x}; !pending.empty();) {
    const Value each = pending.back();
    pending.pop_back();
    if (!each || !seen.insert(each.get()).second) continue;
    if (is_wanted(each)) return true;
    if (const Node* node = each->producer; node != nullptr && node->op != Op::Shape) {
      pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
    }
  }
  return false;
}

// The result of an If or a Loop, or an input other than one that could itself hold sizes.
bool is_data(Value x) {
  if (x->producer != nullptr) return !x->producer->regions.empty();
  return !is_integer(x.dtype()) || x.rank() > 1 || !known_le(x.numel(), kMostToRead);
}

bool holds_floats(Value x) { return is_float(x.dtype()); }

std::optional<Match> compare_tensor(const Place& place, const Term& term) {
  const std::string& property = term.property;
  const Dims shape = place.shape();
  const auto is = [&](const auto& fact) { return compare_texts({to_string(fact)}, term); };
  const auto axis_is = [&](int64_t axis) {
    if (axis < -std::ssize(shape) || axis >= std::ssize(shape)) return Match::No;
    return compare_size(shape[static_cast<size_t>(axis < 0 ? axis + std::ssize(shape) : axis)],
                        term);
  };
  if (property == "dtype") return is(place.value ? place.value.dtype() : place.constant->dtype());
  if (property == "rank") return is(shape.size());
  if (property == "size") return compare_size(product(shape), term);
  if (property == "value") return compare_elements(place, term);
  if (property == "dynamic") return is(is_static(shape) ? 0 : 1);
  if (property == "constant") return is(place.constant != nullptr ? 1 : 0);
  if (property == "data") return is(place.value && comes_from(place.value, is_data) ? 1 : 0);
  if (property == "floats") return is(place.value && comes_from(place.value, holds_floats) ? 1 : 0);
  if (property == "sizes") return is(place.value && place.value.contents() != nullptr ? 1 : 0);
  if (property == "fence") return is(place.value && is_fence(place.value) ? 1 : 0);
  if (property == "whole") return is(holds_whole_numbers(place.constant) ? 1 : 0);
  if (const std::optional<int64_t> axis = number_after(property, kAxis)) return axis_is(*axis);
  if (place.user == nullptr) return std::nullopt;
  if (property == "length") return axis_is(place.user->attributes.int_or("axis", -1));
  if (property == "broadcast") return is(shape != place.user->outputs.at(0).shape() ? 1 : 0);
  if (property == "inset") return is(is_inset(shape, *place.user) ? 1 : 0);
  if (property == "outgrows") return std::min(outgrows(shape, *place.user), is(1));
  return std::nullopt;
}

Match compare_node(const OnnxNode& node, const Term& term, int opset) {
  const auto is = [&](const auto& fact) { return compare_texts({to_string(fact)}, term); };
  if (term.property == "op") return is(node.op);
  if (term.property == "inputs") return is(node.inputs.size());
  if (term.property == "outputs") return is(node.outputs.size());
  // The legaliser works these out, since the node alone does not show them.
  if (term.property == "ties" || term.property == "plain" || term.property == "masked") {
    return is(node.attributes.int_or(term.property, 0));
  }
  if (term.property == "scans") return is(node.outputs.size() + 2 > node.inputs.size() ? 1 : 0);
  if (term.property == "inner") {
    const int64_t axis = node.attributes.int_or("axis", -1);
    return is(axis == -1 || node.inputs.empty() || axis == node.inputs[0].rank() - 1 ? 0 : 1);
  }
  if (term.property == "lopsided") {
    const Ints pads = node.attributes.ints_or("pads", {});
    const auto middle = pads.begin() + std::ssize(pads) / 2;
    return is(std::equal(pads.begin(), middle, middle) ? 0 : 1);
  }
  const OnnxSchema* schema = find_onnx_schema(node.op, opset);
  return schema == nullptr ? Match::No
                           : compare_texts(attribute_texts(node, *schema, term.property), term);
}

Match match_term(const Place& place, const Term& term, size_t step, int opset) {
  if (step == term.path.size()) {
    if (term.property == "opset") return compare_texts({to_string(opset)}, term);
    if (const std::optional<Match> match = compare_tensor(place, term)) return *match;
    if (place.producer != nullptr) return compare_node(*place.producer, term, opset);
    if (term.property != "op") return Match::No;
    return compare_texts({place.constant != nullptr ? "Constant" : "input"}, term);
  }
  Match match = Match::No;
  for (int index = 0; place.producer && index < std::ssize(place.producer->inputs); ++index) {
    const OnnxNode::Input& input = place.producer->inputs[static_cast<size_t>(index)];
    if (!input || (term.path[step] != Term::kAnyOperand && term.path[step] != index)) continue;
    std::optional<OnnxNode> before;
    if (input.value && input.value->producer != nullptr) before.emplace(*input.value->producer);
    const Place next{input.value, input.constant(), before ? &*before : nullptr, place.producer};
    match = std::max(match, match_term(next, term, step + 1, opset));
  }
  return match;
}

}  // namespace

Condition::Condition(std::string_view text) : text_(text) {
  for (const std::string_view word : split_text(text, ' ')) terms_.push_back(parse_term(word));
  if (terms_.empty()) throw FormatError("a condition needs a term, such as 'input0.rank=1'");
}

Match Condition::match(const OnnxNode& node, int opset) const {
  if (node.outputs.empty() || !node.outputs[0]) return Match::No;
  Match match = Match::Yes;
  for (const Term& term : terms_) {
    match = std::min(match, match_term({node.outputs[0], nullptr, &node}, term, 0, opset));
    if (match == Match::No) break;
  }
  return match;
}

bool Condition::mentions(std::string_view property) const {
  return std::ranges::any_of(split_text(text_, ' '), [&](std::string_view word) {
    const std::string_view subject = word.substr(0, word.find_first_of("=!<>"));
    return subject == property || subject.ends_with(cat(".", property));
  });
}

std::optional<int64_t> Condition::limit_on(std::string_view property) const {
  for (const Term& term : terms_) {
    if (term.property == property && term.relation == '>') return whole_number(term.values[0]);
  }
  return std::nullopt;
}

std::vector<std::string> Condition::attribute_names() const {
  std::vector<std::string> names;
  for (const Term& term : terms_) {
    if (term.path.empty() && names_an_attribute(term)) names.push_back(term.property);
  }
  return names;
}

std::vector<size_t> Condition::watched_operands(size_t count) const {
  std::vector<size_t> operands;
  for (size_t index = 0; index < count; ++index) {
    const auto watches = [&](const Term& term) {
      return term.path.size() == 1 && term.property == "op" &&
             (term.path[0] == Term::kAnyOperand || term.path[0] == static_cast<int>(index));
    };
    if (std::ranges::any_of(terms_, watches)) operands.push_back(index);
  }
  return operands;
}

}  // namespace opcast
