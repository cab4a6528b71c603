// einsum, as a chain of two-operand contractions with no ellipsis, diagonal or broadcast left.
#include <algorithm>
#include <cctype>
#include <string>
#include <vector>

#include "aten/parts/numerics.h"
#include "aten/parts/reducing.h"

namespace opcast {
namespace {

// A tensor with one label for each axis. The axes under an ellipsis are labelled 1, 2, ... from
// the last one, and so stay below the letters.
struct Term {
  Value value;
  std::string labels;
};
using Terms = std::vector<Term>;
constexpr int64_t kMostEllipsisAxes = 32;

bool has(const std::string& labels, char label) { return labels.find(label) != std::string::npos; }

int64_t axis_of(const Term& term, char label) {
  return static_cast<int64_t>(term.labels.find(label));
}

// The labels that are in `others`, or those that are not.
std::string filtered(std::string labels, const std::string& others, bool inside) {
  std::erase_if(labels, [&](char label) { return has(others, label) != inside; });
  return labels;
}

std::string with_ellipsis_spelled(std::string text, int64_t axes) {
  const size_t at = text.find("...");
  if (at != std::string::npos) text.erase(at, 3);
  const auto is_letter = [](unsigned char letter) { return std::isalpha(letter) != 0; };
  require(std::all_of(text.begin(), text.end(), is_letter), "the equation is malformed");
  if (at == std::string::npos) return text;
  require(axes >= 0 && axes <= kMostEllipsisAxes, "the ellipsis does not fit its operand");
  for (int64_t axis = 1; axis <= axes; ++axis) text.insert(at, 1, static_cast<char>(axis));
  return text;
}

// Returns the result's labels.
std::string parse(std::string equation, const Values& operands, Terms& terms) {
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string inputs = equation.substr(0, arrow) + ",";
  size_t start = 0;
  int64_t widest = 0;
  for (const Value operand : operands) {
    const size_t end = inputs.find(',', start);
    require(end != std::string::npos, "the equation has too few operands");
    const std::string text = inputs.substr(start, end - start);
    const int64_t hidden = operand.rank() + 3 - static_cast<int64_t>(text.size());
    if (has(text, '.')) widest = std::max(widest, hidden);
    terms.push_back({operand, with_ellipsis_spelled(text, hidden)});
    require(terms.back().labels.size() == operand.shape().size(), "an operand has another rank");
    start = end + 1;
  }
  require(start == inputs.size(), "the equation has too many operands");
  if (arrow != std::string::npos) return with_ellipsis_spelled(equation.substr(arrow + 2), widest);
  std::string result = "...";
  for (char letter = 'A'; letter <= 'z'; ++letter) {
    if (std::count(inputs.begin(), inputs.end(), letter) == 1) result += letter;
  }
  return with_ellipsis_spelled(result, widest);
}

void take_diagonals(const Call& c, Term& term) {
  for (const char label : std::string(term.labels)) {
    const size_t first = term.labels.find(label);
    const size_t last = term.labels.rfind(label);
    if (first == last) continue;
    term.value = c.call("diagonal",
                        {term.value, 0, static_cast<int64_t>(first), static_cast<int64_t>(last)});
    term.labels.erase(last, 1).erase(first, 1).push_back(label);
  }
}

// An axis of size 1 that meets a longer one is the same as no axis.
void drop_broadcast_axes(Term& term, const Term& other) {
  for (const char label : filtered(term.labels, other.labels, true)) {
    const int64_t axis = axis_of(term, label);
    if (term.value.dim(axis) != 1 || other.value.dim(axis_of(other, label)) == 1) continue;
    term.value = squeeze(term.value, {axis});
    std::erase(term.labels, label);
  }
}

void sum_unneeded(Term& term, const std::string& needed) {
  Ints axes;
  for (const char label : filtered(term.labels, needed, false))
    axes.push_back(axis_of(term, label));
  if (axes.empty()) return;
  const DType dtype = term.value.dtype();
  const Value sum =
      sum_over(cast(ordered(term.value), compute_type(ordered(term.value).dtype())), axes);
  term = {cast(sum, is_float(dtype) ? dtype : DType::I64), filtered(term.labels, needed, true)};
}

// With its axes in the order of `labels`, and an axis of size 1 for each label that it lacks.
Value arranged(const Term& term, const std::string& labels) {
  Ints order;
  Ints missing;
  for (size_t i = 0; i < labels.size(); ++i) {
    if (has(term.labels, labels[i])) {
      order.push_back(axis_of(term, labels[i]));
    } else {
      missing.push_back(static_cast<int64_t>(i));
    }
  }
  const Value sorted = transpose(term.value, order);
  return missing.empty() ? sorted : unsqueeze(sorted, missing);
}

Value einsum_node(const Term& a, const Term& b, const std::string& labels) {
  const std::string all = a.labels + filtered(b.labels, a.labels, false);
  require(all.size() <= 26, "one contraction has more than 26 axes");
  const auto spelled = [&all](std::string text) {
    for (char& label : text) label = static_cast<char>('a' + all.find(label));
    return text;
  };
  Dims shape;
  for (const char label : labels) {
    const auto size = [label](const Term& term) {
      return has(term.labels, label) ? term.value.dim(axis_of(term, label)) : Dim(1);
    };
    shape.push_back(broadcast(size(a), size(b)));
  }
  const DType dtype = a.value.dtype();
  if (a.value.numel() == 0 || b.value.numel() == 0) return full(a.value.builder(), shape, 0, dtype);
  const std::string equation =
      cat(spelled(a.labels), ",", spelled(b.labels), "->", spelled(labels));
  return emit(Op::Einsum, {a.value, b.value}, {{"equation", equation}}, Type{dtype, shape});
}

// `needed` has the labels that outlive this step, in the order that suits the result.
Term contract(const Call& c, Term a, Term b, const std::string& needed) {
  drop_broadcast_axes(a, b);
  drop_broadcast_axes(b, a);
  for (const char label : filtered(a.labels, b.labels, true)) {
    const Dims sizes = {a.value.dim(axis_of(a, label)), b.value.dim(axis_of(b, label))};
    require(!is_static(sizes) || sizes[0] == sizes[1], "a label stands for two different sizes");
  }
  sum_unneeded(a, needed + b.labels);
  sum_unneeded(b, needed + a.labels);
  const std::string labels = filtered(needed, a.labels + b.labels, true);
  const std::string shared = filtered(a.labels, b.labels, true);
  const std::string summed = filtered(shared, needed, false);
  if (summed.empty()) return {c.call("mul", {arranged(a, labels), arranged(b, labels)}), labels};

  const Values same_type = promoted(c.builder(), {a.value, b.value});
  a.value = same_type[0];
  b.value = same_type[1];
  // MatMul is faster and more widely supported, so use it where it needs no reshaping.
  const std::string batch = filtered(labels, shared, true);
  const std::string rows = filtered(labels, b.labels, false);
  const std::string columns = filtered(labels, a.labels, false);
  if (summed.size() == 1 && columns.size() == 1 && (rows.size() == 1 || batch.empty())) {
    const Value left = arranged(a, batch + rows + summed);
    return {matrix_product(left, arranged(b, batch + summed + columns)), batch + rows + columns};
  }
  return {einsum_node(a, b, labels), labels};
}

Term take(Terms& terms, int64_t position) {
  require(position >= 0 && position < static_cast<int64_t>(terms.size()), "the path is malformed");
  const Term term = terms[static_cast<size_t>(position)];
  terms.erase(terms.begin() + position);
  return term;
}

Arg einsum(const Call& c) {
  Terms terms;
  const std::string result = parse(c["equation"].string(), c["tensors"].tensors(), terms);
  require(!terms.empty(), "there are no operands");
  for (Term& term : terms) take_diagonals(c, term);
  // A path lists pairs to contract, each result joining the end of the list.
  const Ints path = terms.size() > 2 ? c["path"].ints() : Ints{};
  for (size_t step = 0; terms.size() > 1; step += 2) {
    const bool guided = step + 1 < path.size();
    const Term b = take(terms, guided ? std::max(path[step], path[step + 1]) : 1);
    const Term a = take(terms, guided ? std::min(path[step], path[step + 1]) : 0);
    std::string needed = result;
    for (const Term& term : terms) needed += filtered(term.labels, needed, false);
    terms.insert(guided ? terms.end() : terms.begin(), contract(c, a, b, needed));
  }
  sum_unneeded(terms[0], result);
  require(terms[0].labels.size() == result.size(), "the result repeats a label or has a new one");
  return arranged(terms[0], result);
}

}  // namespace

void add_einsum_rules(LoweringRules& rules) { rules.add("einsum.", einsum); }

}  // namespace opcast
