// Matrix products and Einsum.
#include <algorithm>

#include "builder/infer.h"
#include "frontends/onnx/call.h"

namespace opcast::onnx {
namespace {

// From opset 29, the first operand may have any rank.
Values general_product(const Call& c) {
  const double beta = c.attributes.float_or("beta", 1);
  const Value addend = beta == 0 ? Value() : c[2];
  if (c[0].rank() == 2) {
    Attributes attributes = c.only({"alpha", "transA", "transB"});
    if (addend && beta != 1) attributes.set("beta", beta);
    return {emit(Op::Gemm, {c[0], c[1], addend}, attributes)};
  }
  const Value a = c.flag("transA") && c[0].rank() > 1 ? swap_axes(c[0], -1, -2) : c[0];
  const Value product = matmul(a, c.flag("transB") ? swap_axes(c[1], 0, 1) : c[1]) *
                        c.attributes.float_or("alpha", 1);
  return {addend ? product + addend * beta : product};
}

Values grouped_product(const Call& c) {
  const Value weights = gather(c.flag("transB") ? swap_axes(c[1], 1, 2) : c[1], c[2], 0);
  const Value product = squeeze(matmul(unsqueeze(c[0], {1, 2}), weights), {2});
  return {c[3] ? product + gather(c[3], c[2], 0) : product};
}

// An operand of Einsum, with a letter for each axis.
struct Term {
  Value value;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }
  int64_t axis(char label) const { return static_cast<int64_t>(labels.find(label)); }

  void sum_over(char label) {
    const int64_t place = axis(label);
    value = value.dim(place) == 1 ? squeeze(value, {place}) : reduce_sum(value, {place});
    labels.erase(place, 1);
  }

  void take_diagonals() {
    for (size_t later = labels.size(); later-- > 0;) {
      const char label = labels[later];
      const size_t first = labels.find(label);
      if (first == later || later >= labels.size()) continue;
      value = move_axis(move_axis(value, static_cast<int64_t>(later), -1), axis(label), -1);
      const Dim size = value.dim(-1);
      Dims flat(value.shape().begin(), value.shape().end() - 2);
      flat.push_back(size * size);
      value = gather(reshape(value, flat), iota(value.builder(), size) * (size + 1), -1);
      labels.erase(later, 1).erase(first, 1).push_back(label);
      later = labels.size();
    }
  }
};

// Replaces each ellipsis by letters that the equation does not use, and states the result.
std::string spell_out(std::string equation, const Values& operands, std::vector<Term>& terms) {
  constexpr std::string_view kEllipsis = "...";
  constexpr std::string_view kLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  std::erase(equation, ' ');
  require(equation.find_first_not_of(cat(kLetters, ".,->")) == std::string::npos,
          "the equation has an unknown sign");
  std::string spare(kLetters);
  std::erase_if(spare, [&](char letter) { return equation.find(letter) != std::string::npos; });
  const size_t arrow = equation.find("->");
  const std::string left = equation.substr(0, arrow);
  size_t widest = 0;
  size_t start = 0;
  for (const Value operand : operands) {
    const size_t end = std::min(left.find(',', start), left.size());
    std::string labels = left.substr(start, end - start);
    start = std::min(end + 1, left.size());
    if (const size_t dots = labels.find(kEllipsis); dots != std::string::npos) {
      const size_t count = operand.shape().size() + kEllipsis.size() - labels.size();
      require(count <= spare.size(), "a term of the equation does not fit its operand");
      labels.replace(dots, kEllipsis.size(), spare.substr(spare.size() - count));
      widest = std::max(widest, count);
    }
    require(labels.size() == operand.shape().size() &&
                labels.find_first_not_of(kLetters) == std::string::npos,
            "a term of the equation does not fit its operand");
    terms.push_back({operand, labels});
  }
  const std::string broadcast = spare.substr(spare.size() - widest);
  if (arrow == std::string::npos) {
    std::string once(kLetters);
    std::erase_if(once, [&](char letter) { return std::ranges::count(left, letter) != 1; });
    return broadcast + once;
  }
  std::string result = equation.substr(arrow + 2);
  if (const size_t dots = result.find(kEllipsis); dots != std::string::npos)
    result.replace(dots, kEllipsis.size(), broadcast);
  return result;
}

// The IR's Einsum has two operands, in which no label is repeated, broadcast or summed alone.
Term contracted(Term a, Term b, const std::string& needed) {
  const auto is_needed = [&](char label) { return needed.find(label) != std::string::npos; };
  for (const auto& [one, other] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    for (const char label : std::string(one->labels)) {
      if (other->has(label) && one->value.dim(one->axis(label)) == 1 &&
          other->value.dim(other->axis(label)) != 1) {
        one->sum_over(label);
      }
    }
  }
  for (const auto& [one, other] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    for (const char label : std::string(one->labels)) {
      if (!other->has(label) && !is_needed(label)) one->sum_over(label);
    }
  }
  std::string labels;
  for (const char label : needed) {
    if ((a.has(label) || b.has(label)) && labels.find(label) == std::string::npos) labels += label;
  }
  if (a.labels.empty() || b.labels.empty()) return {a.value * b.value, a.labels + b.labels};
  const std::string equation = cat(a.labels, ",", b.labels, "->", labels);
  return {emit(Op::Einsum, {a.value, b.value}, {{"equation", equation}}), labels};
}

Values einsum(const Call& c) {
  infer_types(c.b.graph(), Op::Einsum, c.inputs, c.attributes);  // checks the sizes
  std::vector<Term> terms;
  const std::string result = spell_out(c.attributes.at("equation").as_string(), c.inputs, terms);
  for (Term& term : terms) term.take_diagonals();
  Term total = terms.at(0);
  for (size_t i = 1; i < terms.size(); ++i) {
    std::string needed = result;
    for (size_t later = i + 1; later < terms.size(); ++later) needed += terms[later].labels;
    total = contracted(total, terms[i], needed);
  }
  for (const char label : std::string(total.labels)) {
    if (result.find(label) == std::string::npos) total.sum_over(label);
  }
  Ints order;
  for (const char label : result) {
    require(total.has(label), "the result has an unknown letter");
    order.push_back(total.axis(label));
  }
  return {transpose(total.value, order)};
}

}  // namespace

void add_products_rules(Rules& rules) {
  rules.add("MatMul Det", as_written);
  rules.add("Gemm", general_product);
  rules.add("GroupedMatMul", grouped_product);
  rules.add("Einsum", einsum);
}

}  // namespace opcast::onnx
