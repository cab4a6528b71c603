#include "frontends/onnx/known_sizes.h"

#include <algorithm>
#include <set>

namespace opcast::onnx {
namespace {

bool is_small_list(Value x) {
  constexpr int64_t kLongest = 64;
  return x && x.type().kind == Type::Kind::Tensor &&
         (x.dtype() == DType::I64 || x.dtype() == DType::I32) && is_static(x.shape()) &&
         x.numel().value() <= kLongest;
}

bool only_moves(const std::string& op) {
  static const std::set<std::string> kOps = {"Concat",  "Expand",    "Flatten",  "Gather",
                                             "Reshape", "Slice",     "Split",    "Squeeze",
                                             "Tile",    "Transpose", "Unsqueeze"};
  return kOps.contains(op);
}

bool computes(const std::string& op) {
  static const std::set<std::string> kOps = {"Add", "Div", "Max", "Min",        "Mod",
                                             "Mul", "Neg", "Sub", "ReduceProd", "ReduceSum"};
  return kOps.contains(op);
}

}  // namespace

std::optional<Dims> KnownSizes::elements_of(Value x) const {
  if (!is_small_list(x)) return std::nullopt;
  if (const Dims* contents = x.contents()) return *contents;
  if (const Tensor* constant = x.constant()) return to_dims(constant->ints());
  const auto known = elements_.find(x.get());
  return known == elements_.end() ? std::nullopt : std::optional(known->second);
}

Value KnownSizes::as_int64(Value x) const {
  require(is_integer(x.dtype()), "a list of sizes or axes must hold integers");
  const std::optional<Dims> elements =
      x.dtype() == DType::I64 && x.contents() ? std::nullopt : elements_of(x);
  if (!elements || x.rank() > 1) return cast(x, DType::I64);
  return x.rank() == 0 ? x.builder().size(elements->front()) : x.builder().sizes(*elements);
}

// Runs the rule on constants that number the elements, and sees where each one ends up.
std::vector<Dims> KnownSizes::moved(Call c, Rule rule) const {
  Dims pool;
  for (size_t i = 0; i < (c.node.op_type == "Concat" ? c.inputs.size() : 1); ++i) {
    const std::optional<Dims> elements = elements_of(c[i]);
    if (!elements) return {};
    const Ints numbers = axis_range(std::ssize(pool), std::ssize(pool) + std::ssize(*elements));
    c.inputs[i] = c.b.constant(Tensor::from_ints(DType::I64, static_values(c[i].shape()), numbers));
    pool.insert(pool.end(), elements->begin(), elements->end());
  }
  std::vector<Dims> results;
  for (const Value numbers : rule(c)) {
    if (numbers.constant() == nullptr) return {};
    Dims& elements = results.emplace_back();
    for (const int64_t number : numbers.constant()->ints()) elements.push_back(pool.at(number));
  }
  return results;
}

// Runs the rule in int64, where the builder does the arithmetic.
std::vector<Dims> KnownSizes::computed(Call c, Rule rule) const {
  for (Value& input : c.inputs) {
    if (!elements_of(input)) return {};
    input = as_int64(input);
  }
  const Dims* contents = rule(c).front().contents();
  return contents != nullptr ? std::vector<Dims>{*contents} : std::vector<Dims>();
}

void KnownSizes::follow(const Call& c, Rule rule, Values& results) {
  const auto is_open = [](Value x) { return is_small_list(x) && !x.contents() && !x.constant(); };
  if (!std::ranges::all_of(results, is_open)) return;
  const std::string& op = c.node.op_type;
  const std::optional<Dims> first = elements_of(c[0]);
  if (!first) return;
  const std::vector<Dims> found = op == "Cast"     ? std::vector<Dims>{*first}
                                  : only_moves(op) ? moved(c, rule)
                                  : computes(op)   ? computed(c, rule)
                                                   : std::vector<Dims>();
  for (size_t i = 0; i < found.size(); ++i) {
    if (results.at(i).numel() != std::ssize(found[i])) return;
    elements_[results[i].get()] = found[i];
    if (results[i].dtype() == DType::I64) results[i] = as_int64(results[i]);
  }
}

}  // namespace opcast::onnx
