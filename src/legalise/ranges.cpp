#include "legalise/ranges.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "symbolic/interval.h"
#include "symbolic/polynomial.h"
#include "targets/check.h"

namespace opcast {
namespace {

constexpr Interval kUnbounded;
// Half of int32, so that a position plus an offset still fits.
constexpr Interval kAnySize = {0, int64_t{1} << 30};

Interval hull(Interval a, Interval b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }
Interval negated(Interval a) { return a * Interval{-1, -1}; }
int64_t magnitude(Interval a) { return std::max(a.high, negated(a).high); }
Interval symmetric(int64_t bound) { return hull({bound, bound}, negated({0, bound})); }

Interval size_range(const Dim& size) {
  const Interval range = size.range();
  return {std::clamp<int64_t>(range.low, 0, kAnySize.high),
          std::clamp<int64_t>(range.high, 0, kAnySize.high)};
}

bool has_large_constant(const Dim& dim) {
  constexpr Interval kModest = {-(1 << 16), 1 << 16};
  if (dim.is_static()) return !contains(kModest, dim.range());
  for (const Term& term : dim.polynomial()->terms) {
    if (has_large_constant(term.coefficient)) return true;
    for (const AtomPtr& atom : term.factors) {
      if (std::any_of(atom->operands.begin(), atom->operands.end(), has_large_constant))
        return true;
    }
  }
  return false;
}

// Arithmetic on sizes stays a size, unless it takes in a large constant or a number from the data.
Interval contents_range(const Dim& element) {
  const Interval range = element.range();
  if (element.is_static()) return range;
  for (const Dim& symbol : element.symbols()) {
    if (symbol.range().low < 0) return range;
  }
  if (has_large_constant(element)) return range;
  return {std::clamp(range.low, -kAnySize.high, kAnySize.high),
          std::clamp(range.high, -kAnySize.high, kAnySize.high)};
}

Interval constant_range(const Tensor& tensor) {
  constexpr int64_t kChunk = 1 << 14;
  if (tensor.numel() == 0) return {0, 0};
  const Tensor wide = tensor.cast(DType::I64);
  std::vector<int64_t> chunk;
  Interval range = {Interval::kMax, Interval::kMin};
  for (int64_t first = 0; first < wide.numel(); first += kChunk) {
    chunk.resize(static_cast<size_t>(std::min(kChunk, wide.numel() - first)));
    wide.read(first, std::ssize(chunk), reinterpret_cast<std::byte*>(chunk.data()));
    const auto [low, high] = std::minmax_element(chunk.begin(), chunk.end());
    range = hull(range, {*low, *high});
  }
  return range;
}

Interval power(Interval base, int64_t highest_exponent) {
  const Interval factor = {0, std::max<int64_t>(magnitude(base), 1)};
  Interval range = {0, 1};
  for (int64_t step = 0; step < std::min<int64_t>(highest_exponent, 64); ++step)
    range = range * factor;
  return base.low >= 0 ? range : symmetric(range.high);
}

// The smallest range that is closed under and, or and xor.
Interval bit_range(Interval a) {
  int64_t mask = 0;
  while (mask < std::max(a.high, ~a.low)) mask = mask * 2 + 1;
  return {a.low < 0 ? ~mask : 0, mask};
}

Interval reduced_count(const Node& node) { return size_range(reduced_size(node)); }

Interval quotient_range(Interval a, Interval b) {
  if (b.low > 0) return floor_div(a, b) + Interval{0, a.low < 0 ? 1 : 0};
  return a.low >= 0 && b.low >= 0 ? Interval{0, a.high} : symmetric(magnitude(a));
}

Interval scatter_range(const Node& node, Interval data, Interval updates) {
  const std::string reduction = node.attributes.string_or("reduction", "none");
  if (reduction == "mul") return kUnbounded;
  if (reduction != "add") return hull(data, updates);
  return data + updates * hull({0, 0}, size_range(node.input(2).numel()));
}

Interval positions(const Dim& size) { return {0, std::max<int64_t>(size_range(size).high - 1, 0)}; }

Interval walk(Value x, int depth, int& budget) {
  const Interval limits = dtype_range(x.dtype());
  const Node* node = x->producer;
  if (x.dtype() == DType::Bool || !is_integer(x.dtype()) || node == nullptr) return limits;
  if (!node->inputs.empty() && x.contents() == nullptr && (depth == 0 || --budget < 0))
    return limits;
  const size_t index = static_cast<size_t>(
      std::find(node->outputs.begin(), node->outputs.end(), x) - node->outputs.begin());
  const Interval range = unwrapped_range(
      *node, index, [&](Value operand) { return walk(operand, depth - 1, budget); });
  // A bound that is unknown may have wrapped around to the other end.
  const bool may_wrap = x.contents() == nullptr && has_trait(node->op, kOverflows) &&
                        (range.low == Interval::kMin || range.high == Interval::kMax);
  return contains(limits, range) && !may_wrap ? range : limits;
}

}  // namespace

Interval dtype_range(DType dtype) {
  if (!is_integer_or_bool(dtype)) return kUnbounded;
  return {lowest_integer(dtype), highest_integer(dtype)};
}

Interval unwrapped_range(const Node& node, size_t index,
                         const std::function<Interval(Value)>& range_of) {
  const Value result = node.outputs.at(index);
  if (result.dtype() == DType::Bool) return {0, 1};
  if (!is_integer(result.dtype()) || result.dtype() == DType::U64) return kUnbounded;
  if (const Tensor* constant = result.constant()) return constant_range(*constant);
  if (const Dims* contents = result.contents(); contents != nullptr && !contents->empty()) {
    Interval range = contents_range(contents->front());
    for (const Dim& element : *contents) range = hull(range, contents_range(element));
    return range;
  }
  const auto in = [&](size_t position) { return range_of(node.input(position)); };
  const auto axis_size = [&](int64_t otherwise) {
    return node.input(0).dim(node.attributes.int_or("axis", otherwise));
  };
  switch (node.op) {
    case Op::Identity:
    case Op::Cast:
    case Op::Reshape:
    case Op::Flatten:
    case Op::Squeeze:
    case Op::Unsqueeze:
    case Op::Transpose:
    case Op::Expand:
    case Op::Tile:
    case Op::Split:
    case Op::Slice:
    case Op::Gather:
    case Op::GatherElements:
    case Op::GatherND:
    case Op::Compress:
    case Op::DepthToSpace:
    case Op::SpaceToDepth:
    case Op::ReverseSequence:
    case Op::ReduceMax:
    case Op::ReduceMin:
    case Op::ReduceMean:
    case Op::Floor:
    case Op::Ceil:
    case Op::Round:
      return node.input(0).dtype() == DType::U64 ? kUnbounded : in(0);
    case Op::Concat: {
      Interval range = in(0);
      for (size_t part = 1; part < node.inputs.size(); ++part) range = hull(range, in(part));
      return range;
    }
    case Op::Where:
      return hull(in(1), in(2));
    case Op::Trilu:
    case Op::ShiftRight:
      return hull(in(0), {0, 0});
    case Op::Pad:
      return hull(in(0), node.input(2) ? in(2) : Interval{0, 0});
    case Op::Scatter:
    case Op::ScatterElements:
    case Op::ScatterND:
      return scatter_range(node, in(0), in(2));
    case Op::OneHot:
      return in(2);
    case Op::ConstantOfShape:
      return constant_range(node.attributes.at("value").as_tensor());
    case Op::Range:
      return hull(in(0), in(1));

    case Op::Shape:
      return kAnySize;
    case Op::NonZero:
      return positions(node.input(0).numel());
    case Op::ArgMax:
    case Op::ArgMin:
      return positions(axis_size(0));
    case Op::TopK:
      return index == 0 ? in(0) : positions(axis_size(-1));
    case Op::MaxPool:
      return index == 0 ? in(0) : positions(node.input(0).numel());
    case Op::Unique:
      return index == 0 ? in(0) : kAnySize;
    case Op::NonMaxSuppression:
    case Op::SequenceLength:
    case Op::Multinomial:
      return kAnySize;

    case Op::Add:
      return in(0) + in(1);
    case Op::Sub:
      return in(0) + negated(in(1));
    case Op::Mul:
      return in(0) * in(1);
    case Op::Neg:
      return negated(in(0));
    case Op::Abs:
      return {0, magnitude(in(0))};
    case Op::Sign:
      return {-1, 1};
    case Op::Relu:
      return {0, std::max<int64_t>(in(0).high, 0)};
    case Op::Div:
    case Op::FloorDiv:
      return quotient_range(in(0), in(1));
    case Op::Mod: {
      const Interval divisor = in(1);
      const Interval bounds = symmetric(std::max<int64_t>(magnitude(divisor) - 1, 0));
      const Interval signer = node.attributes.int_or("fmod", 0) != 0 ? in(0) : divisor;
      return {signer.low >= 0 ? 0 : bounds.low, bounds.high};
    }
    case Op::Pow:
      return power(in(0), in(1).high);
    case Op::ShiftLeft:
      return in(0) * power({2, 2}, in(1).high);
    case Op::Min:
    case Op::Max:
    case Op::Clip: {
      Interval range = in(0);
      if (node.op != Op::Min && node.input(1)) {
        const Interval floor = in(1);
        range = {std::max(range.low, floor.low), std::max(range.high, floor.high)};
      }
      const size_t top = node.op == Op::Clip ? 2 : 1;
      if (node.op != Op::Max && node.input(top)) {
        const Interval ceiling = in(top);
        range = {std::min(range.low, ceiling.low), std::min(range.high, ceiling.high)};
      }
      return range;
    }
    case Op::BitwiseAnd: {
      const Interval a = in(0), b = in(1);
      if (a.low < 0 && b.low < 0) return bit_range(hull(a, b));
      return {0,
              std::min(a.low >= 0 ? a.high : Interval::kMax, b.low >= 0 ? b.high : Interval::kMax)};
    }
    case Op::BitwiseOr:
    case Op::BitwiseXor:
      return bit_range(hull(in(0), in(1)));
    case Op::BitwiseNot:
      return negated(in(0)) + Interval{-1, -1};

    case Op::ReduceSum:
      return in(0) * reduced_count(node);
    case Op::CumSum:
      return in(0) * hull({0, 0}, reduced_count(node));
    case Op::ReduceL1:
      return Interval{0, magnitude(in(0))} * reduced_count(node);
    case Op::ReduceProd:
      return power(in(0), reduced_count(node).high);
    case Op::MatMul:
      return in(0) * in(1) * size_range(node.input(0).dim(-1));
    default:
      return kUnbounded;
  }
}

Interval value_range(Value x) {
  constexpr int kDepth = 24;
  int budget = 96;
  return walk(x, kDepth, budget);
}

Interval working_range(const Node& node) {
  const DType dtype = principal_dtype(node);
  Interval range = {0, 0};
  for (const Value input : node.inputs) {
    if (input && input.dtype() == dtype) range = hull(range, value_range(input));
  }
  if (node.output().dtype() == dtype &&
      (has_trait(node.op, kOverflows) || node.op == Op::ConstantOfShape)) {
    range = hull(range, unwrapped_range(node, 0, value_range));
  }
  return range;
}

Interval exact_integers(DType dtype) {
  switch (dtype) {
    case DType::F16:
      return symmetric(int64_t{1} << 11);
    case DType::BF16:
      return symmetric(int64_t{1} << 8);
    case DType::F32:
      return symmetric(int64_t{1} << 24);
    case DType::F64:
      return symmetric(int64_t{1} << 53);
    default:
      return is_integer_or_bool(dtype) ? dtype_range(dtype) : Interval{0, 1};
  }
}

Dim reduced_size(const Node& node) {
  const Tensor* axes = node.input(1) ? node.input(1).constant() : nullptr;
  if (axes == nullptr) return node.input(0).numel();
  Dim count = 1;
  for (const int64_t axis : axes->ints()) count = count * node.input(0).dim(axis);
  return count;
}

bool may_be_zero(const Dim& size) {
  if (size.range().low > 0) return false;
  const Dims symbols = size.symbols();
  return size.is_static() || std::any_of(symbols.begin(), symbols.end(), is_anonymous);
}

}  // namespace opcast
