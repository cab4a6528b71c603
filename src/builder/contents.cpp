#include "builder/contents.h"

#include <algorithm>

#include "builder/infer.h"
#include "support/error.h"

namespace opcast {
namespace {

constexpr int64_t kLongestContents = 64;

size_t element_count(const Node& node) {
  return static_cast<size_t>(node.output().numel().value());
}

// Element `index` of an operand that may be broadcast.
const Dim& element(Value operand, size_t index) {
  const Dims& elements = *operand.contents();
  return elements[elements.size() == 1 ? 0 : index];
}

bool broadcasts_to(Value operand, size_t count) {
  const Dims* elements = operand.contents();
  return elements && (elements->size() == 1 || elements->size() == count);
}

// Sizes never wrap around. Arithmetic on large constants may, so it is left to run as written.
bool is_modest(const Dim& dim) {
  constexpr int64_t kLimit = int64_t{1} << 31;
  return !dim.is_static() || (dim.value() > -kLimit && dim.value() < kLimit);
}

bool fits_int32(const Dim& dim) {
  const Interval range = dim.range();
  return range.low >= lowest_integer(DType::I32) && range.high <= highest_integer(DType::I32);
}

std::optional<Dim> combine(const Node& node, const Dim& a, const Dim& b) {
  if (node.op == Op::Min) return min(a, b);
  if (node.op == Op::Max) return max(a, b);
  if (!is_modest(a) || !is_modest(b)) return std::nullopt;
  if (node.op == Op::Add) return a + b;
  if (node.op == Op::Sub) return a - b;
  if (node.op == Op::Mul) return a * b;
  const bool truncates = node.op == Op::Div || node.attributes.int_or("fmod", 0) != 0;
  if (b == 0 || (truncates && !(known_le(0, a) && known_le(0, b)))) return std::nullopt;
  return node.op == Op::Mod ? mod(a, b) : floor_div(a, b);
}

std::optional<Dims> arithmetic(const Node& node) {
  const size_t count = element_count(node);
  if (!broadcasts_to(node.input(0), count) || !broadcasts_to(node.input(1), count)) return {};
  Dims result;
  for (size_t i = 0; i < count; ++i) {
    std::optional<Dim> one = combine(node, element(node.input(0), i), element(node.input(1), i));
    if (!one) return std::nullopt;
    result.push_back(std::move(*one));
  }
  return result;
}

std::optional<Dims> negated_or_absolute(const Node& node, const Dims& source) {
  if (!std::ranges::all_of(source, is_modest)) return std::nullopt;
  Dims result;
  for (const Dim& dim : source) result.push_back(node.op == Op::Neg ? -dim : max(dim, -dim));
  return result;
}

std::optional<Dims> reduced(const Node& node, const Dims& source) {
  if (source.empty()) return std::nullopt;
  Dim total = source[0];
  for (size_t i = 1; i < source.size(); ++i) {
    if (!is_modest(total) || !is_modest(source[i])) return std::nullopt;
    total = node.op == Op::ReduceSum ? total + source[i] : total * source[i];
  }
  return Dims{total};
}

Dims strided(const Dims& source, const Dim& start, const Dim& end, int64_t step) {
  const SliceExtent extent = slice_extent(std::ssize(source), start, end, step);
  Dims result;
  for (int64_t i = 0; i < extent.length.value(); ++i) {
    result.push_back(source[static_cast<size_t>(extent.first.value() + i * step)]);
  }
  return result;
}

std::optional<Dims> sliced(const Node& node, const Dims& source) {
  const auto only = [&](size_t index, const char* name) -> std::optional<int64_t> {
    const std::optional<Dims> list = known_list(node.inputs, node.attributes, index, name);
    if (!list || list->size() != 1 || !list->front().is_static()) return std::nullopt;
    return list->front().value();
  };
  const std::optional<int64_t> start = only(1, "starts");
  const std::optional<int64_t> end = only(2, "ends");
  const std::optional<int64_t> step = node.input(4) ? only(4, "steps") : 1;
  if (!start || !end || !step) return std::nullopt;
  return strided(source, *start, *end, *step);
}

std::optional<Dims> gathered(const Dims& source, const Dims* indices) {
  if (!indices || !is_static(*indices)) return std::nullopt;
  const int64_t count = std::ssize(source);
  Dims result;
  for (const int64_t index : static_values(*indices)) {
    if (index < -count || index >= count) return std::nullopt;
    result.push_back(source[static_cast<size_t>(index < 0 ? index + count : index)]);
  }
  return result;
}

std::optional<Dims> concatenated(const Node& node) {
  Dims result;
  for (const Value part : node.inputs) {
    const Dims* elements = part.contents();
    if (!elements) return std::nullopt;
    result.insert(result.end(), elements->begin(), elements->end());
  }
  return result;
}

std::optional<Dims> chosen(const Node& node) {
  const size_t count = element_count(node);
  const Tensor* condition = node.input(0).constant();
  if (!condition || !broadcasts_to(node.input(1), count) || !broadcasts_to(node.input(2), count)) {
    return std::nullopt;
  }
  const Ints flags = condition->ints();
  if (flags.size() != 1 && flags.size() != count) return std::nullopt;
  Dims result;
  for (size_t i = 0; i < count; ++i) {
    result.push_back(element(node.input(flags[flags.size() == 1 ? 0 : i] != 0 ? 1 : 2), i));
  }
  return result;
}

std::optional<Dims> evaluate(const Node& node) {
  if (node.op == Op::Shape) {
    const Value x = node.input(0);
    return strided(x.shape(), node.attributes.int_or("start", 0),
                   node.attributes.int_or("end", x.rank()), 1);
  }
  if (node.op == Op::Where) return chosen(node);
  const Dims* source = node.input(0).contents();
  if (!source) return std::nullopt;
  switch (node.op) {
    case Op::Cast:
    case Op::Reshape:
    case Op::Squeeze:
    case Op::Unsqueeze:
      return *source;
    case Op::Expand:
      return source->size() == 1 ? Dims(element_count(node), source->front()) : *source;
    case Op::Gather:
      return gathered(*source, node.input(1).contents());
    case Op::Slice:
      return sliced(node, *source);
    case Op::Concat:
      return concatenated(node);
    case Op::Neg:
    case Op::Abs:
      return negated_or_absolute(node, *source);
    case Op::ReduceSum:
    case Op::ReduceProd:
      return reduced(node, *source);
    case Op::Add:
    case Op::Sub:
    case Op::Mul:
    case Op::Div:
    case Op::FloorDiv:
    case Op::Mod:
    case Op::Min:
    case Op::Max:
      return arithmetic(node);
    default:
      return std::nullopt;
  }
}

std::optional<bool> negation(std::optional<bool> answer) {
  return answer ? std::optional<bool>(!*answer) : std::nullopt;
}

std::optional<bool> decide(Op op, const Dim& a, const Dim& b) {
  switch (op) {
    case Op::Equal:
      return decide_equal(a, b);
    case Op::LessOrEqual:
      return decide_less_equal(a, b);
    case Op::GreaterOrEqual:
      return decide_less_equal(b, a);
    case Op::Less:
      return negation(decide_less_equal(b, a));
    case Op::Greater:
      return negation(decide_less_equal(a, b));
    default:
      return std::nullopt;
  }
}

}  // namespace

bool can_hold_sizes(const Type& type) {
  if (type.kind != Type::Kind::Tensor) return false;
  if (type.dtype != DType::I64 && type.dtype != DType::I32) return false;
  if (type.shape.empty()) return true;
  return type.shape.size() == 1 && type.shape[0].is_static() &&
         type.shape[0].value() <= kLongestContents;
}

std::optional<Dims> compute_contents(const Node& node) {
  if (node.outputs.size() != 1 || !can_hold_sizes(node.output().type())) return std::nullopt;
  std::optional<Dims> result;
  try {
    result = evaluate(node);
  } catch (const Declined&) {
    return std::nullopt;  // the expression outgrew what a Dim can hold
  }
  if (!result || result->size() != element_count(node)) return std::nullopt;
  if (node.output().dtype() == DType::I32 && !std::ranges::all_of(*result, fits_int32)) return {};
  return result;
}

std::optional<Tensor> decide_comparison(const Node& node) {
  if (!node.input(0).contents() || !node.input(1).contents()) return std::nullopt;
  const Value output = node.output();
  if (output.dtype() != DType::Bool || !is_static(output.shape())) return std::nullopt;
  const size_t count = element_count(node);
  if (!broadcasts_to(node.input(0), count) || !broadcasts_to(node.input(1), count)) return {};
  Ints answers;
  for (size_t i = 0; i < count; ++i) {
    const std::optional<bool> answer =
        decide(node.op, element(node.input(0), i), element(node.input(1), i));
    if (!answer) return std::nullopt;
    answers.push_back(*answer ? 1 : 0);
  }
  return Tensor::from_ints(DType::Bool, static_values(output.shape()), answers);
}

}  // namespace opcast
