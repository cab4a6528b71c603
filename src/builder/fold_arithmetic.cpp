#include "builder/fold_arithmetic.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "builder/ops.h"
#include "tensor/strided.h"

namespace opcast {
namespace {

// Floats are computed as double and rounded once. Integers are computed as int64 and wrap around.
using UnaryFloat = double (*)(double);
using BinaryFloat = double (*)(double, double);
using UnaryInt = int64_t (*)(int64_t);
using BinaryInt = int64_t (*)(int64_t, int64_t);

uint64_t bits(int64_t x) { return static_cast<uint64_t>(x); }
int64_t add(int64_t a, int64_t b) { return static_cast<int64_t>(bits(a) + bits(b)); }
int64_t subtract(int64_t a, int64_t b) { return static_cast<int64_t>(bits(a) - bits(b)); }
int64_t multiply(int64_t a, int64_t b) { return static_cast<int64_t>(bits(a) * bits(b)); }
double add(double a, double b) { return a + b; }
double multiply(double a, double b) { return a * b; }

int64_t divide(int64_t a, int64_t b) {
  require(b != 0, "an integer is divided by zero");
  return b == -1 ? subtract(0, a) : a / b;
}

int64_t truncated_remainder(int64_t a, int64_t b) { return subtract(a, multiply(divide(a, b), b)); }

template <typename T>
bool rounds_differently(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0);
}

int64_t power(int64_t base, int64_t exponent) {
  require(exponent >= 0, "an integer has a negative exponent");
  int64_t result = 1;
  for (; exponent != 0; exponent /= 2, base = multiply(base, base)) {
    if (exponent % 2 != 0) result = multiply(result, base);
  }
  return result;
}

UnaryFloat unary_float(Op op) {
  switch (op) {
    case Op::Abs:
      return [](double x) { return std::abs(x); };
    case Op::Neg:
      return [](double x) { return -x; };
    case Op::Reciprocal:
      return [](double x) { return 1 / x; };
    case Op::Sqrt:
      return [](double x) { return std::sqrt(x); };
    case Op::Exp:
      return [](double x) { return std::exp(x); };
    case Op::Log:
      return [](double x) { return std::log(x); };
    case Op::Erf:
      return [](double x) { return std::erf(x); };
    case Op::Floor:
      return [](double x) { return std::floor(x); };
    case Op::Ceil:
      return [](double x) { return std::ceil(x); };
    case Op::Round:
      return [](double x) { return std::nearbyint(x); };
    case Op::Sin:
      return [](double x) { return std::sin(x); };
    case Op::Cos:
      return [](double x) { return std::cos(x); };
    case Op::Tan:
      return [](double x) { return std::tan(x); };
    case Op::Atan:
      return [](double x) { return std::atan(x); };
    case Op::Tanh:
      return [](double x) { return std::tanh(x); };
    case Op::Sigmoid:
      return [](double x) { return 1 / (1 + std::exp(-x)); };
    case Op::Relu:
      return [](double x) { return x < 0 ? 0 : x; };
    case Op::Sign:
      return [](double x) { return x > 0 ? 1 : (x < 0 ? -1 : x); };
    case Op::Softplus:
      return [](double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); };
    case Op::IsNaN:
      return [](double x) { return std::isnan(x) ? 1.0 : 0.0; };
    default:
      return nullptr;
  }
}

UnaryInt unary_int(Op op) {
  switch (op) {
    case Op::Abs:
      return [](int64_t x) { return x < 0 ? subtract(0, x) : x; };
    case Op::Neg:
      return [](int64_t x) { return subtract(0, x); };
    case Op::Sign:
      return [](int64_t x) { return std::clamp<int64_t>(x, -1, 1); };
    case Op::Relu:
      return [](int64_t x) { return std::max<int64_t>(x, 0); };
    case Op::Not:
      return [](int64_t x) -> int64_t { return x == 0; };
    case Op::BitwiseNot:
      return [](int64_t x) { return ~x; };
    default:
      return nullptr;
  }
}

template <typename T>
auto comparison(Op op) -> T (*)(T, T) {
  switch (op) {
    case Op::Equal:
      return [](T a, T b) -> T { return a == b; };
    case Op::Less:
      return [](T a, T b) -> T { return a < b; };
    case Op::LessOrEqual:
      return [](T a, T b) -> T { return a <= b; };
    case Op::Greater:
      return [](T a, T b) -> T { return a > b; };
    case Op::GreaterOrEqual:
      return [](T a, T b) -> T { return a >= b; };
    default:
      return nullptr;
  }
}

BinaryFloat binary_float(Op op, bool fmod = false) {
  switch (op) {
    case Op::Add:
      return add;
    case Op::Sub:
      return [](double a, double b) { return a - b; };
    case Op::Mul:
      return multiply;
    case Op::Div:
      return [](double a, double b) { return a / b; };
    case Op::Pow:
      return [](double a, double b) { return std::pow(a, b); };
    case Op::Min:
      return [](double a, double b) { return a < b || std::isnan(a) ? a : b; };
    case Op::Max:
      return [](double a, double b) { return a > b || std::isnan(a) ? a : b; };
    case Op::Mod:
      if (fmod) return [](double a, double b) { return std::fmod(a, b); };
      return [](double a, double b) {
        const double rest = std::fmod(a, b);
        return rounds_differently(rest, b) ? rest + b : rest;
      };
    case Op::FloorDiv:
      return [](double a, double b) {
        if (b == 0) return a / b;
        const double rest = std::fmod(a, b);
        return std::nearbyint((a - rest) / b) - (rounds_differently(rest, b) ? 1 : 0);
      };
    default:
      return comparison<double>(op);
  }
}

BinaryInt binary_int(Op op, bool fmod = false) {
  switch (op) {
    case Op::Add:
      return add;
    case Op::Sub:
      return subtract;
    case Op::Mul:
      return multiply;
    case Op::Div:
      return divide;
    case Op::Pow:
      return power;
    case Op::Min:
      return [](int64_t a, int64_t b) { return std::min(a, b); };
    case Op::Max:
      return [](int64_t a, int64_t b) { return std::max(a, b); };
    case Op::And:
    case Op::BitwiseAnd:
      return [](int64_t a, int64_t b) { return a & b; };
    case Op::Or:
    case Op::BitwiseOr:
      return [](int64_t a, int64_t b) { return a | b; };
    case Op::Xor:
    case Op::BitwiseXor:
      return [](int64_t a, int64_t b) { return a ^ b; };
    case Op::Mod:
      if (fmod) return truncated_remainder;
      return [](int64_t a, int64_t b) {
        const int64_t rest = truncated_remainder(a, b);
        return rounds_differently(rest, b) ? rest + b : rest;
      };
    case Op::FloorDiv:
      return [](int64_t a, int64_t b) {
        return divide(a, b) - (rounds_differently(truncated_remainder(a, b), b) ? 1 : 0);
      };
    case Op::ShiftLeft:
      return [](int64_t a, int64_t b) { return bits(b) < 64 ? a << b : 0; };
    case Op::ShiftRight:
      return [](int64_t a, int64_t b) { return a >> (bits(b) < 64 ? b : 63); };
    default:
      return comparison<int64_t>(op);
  }
}

// uint64 does not fit the int64 that integers are computed in.
bool is_computable_integer(DType dtype) { return is_integer_or_bool(dtype) && dtype != DType::U64; }

void load(const Tensor& tensor, Ints& values) { values = tensor.ints(); }
void load(const Tensor& tensor, Floats& values) { values = tensor.floats(); }
Tensor store(DType dtype, const Ints& shape, const Ints& values) {
  return Tensor::from_ints(dtype, shape, values);
}
Tensor store(DType dtype, const Ints& shape, const Floats& values) {
  return Tensor::from_floats(dtype, shape, values);
}

template <typename T>
std::vector<T> values_of(const Tensor& tensor, const Ints& shape) {
  count_within(shape, kMostComputedElements);
  std::vector<T> values;
  load(tensor.expanded(shape), values);
  return values;
}

template <typename T>
Tensor map(T (*function)(T), const Tensor& x, DType result) {
  std::vector<T> values = values_of<T>(x, x.shape());
  for (T& value : values) value = function(value);
  return store(result, x.shape(), values);
}

template <typename T>
Tensor zip(T (*function)(T, T), const Tensor& a, const Tensor& b, DType result) {
  const Ints shape = broadcast_sizes(a.shape(), b.shape());
  std::vector<T> values = values_of<T>(a, shape);
  const std::vector<T> others = values_of<T>(b, shape);
  for (size_t i = 0; i < values.size(); ++i) values[i] = function(values[i], others[i]);
  return store(result, shape, values);
}

std::optional<Tensor> fold_binary(Op op, const Tensor& a, const Tensor& b, bool fmod = false) {
  const DType result = comparison<double>(op) ? DType::Bool : a.dtype();
  if (a.dtype() != b.dtype()) return std::nullopt;
  if (is_float(a.dtype()) && binary_float(op)) return zip(binary_float(op, fmod), a, b, result);
  if (is_computable_integer(a.dtype()) && binary_int(op)) {
    return zip(binary_int(op, fmod), a, b, result);
  }
  return std::nullopt;
}

template <typename T>
Tensor choose(const Tensor& condition, const Tensor& yes, const Tensor& no) {
  const Ints shape = broadcast_sizes(condition.shape(), broadcast_sizes(yes.shape(), no.shape()));
  const Ints picks = values_of<int64_t>(condition, shape);
  const std::vector<T> chosen = values_of<T>(yes, shape);
  std::vector<T> values = values_of<T>(no, shape);
  for (size_t i = 0; i < values.size(); ++i) {
    if (picks[i] != 0) values[i] = chosen[i];
  }
  return store(yes.dtype(), shape, values);
}

// Steps through a tensor in order, keeping the position that other strides give for each element.
class Odometer {
 public:
  Odometer(const Ints& shape, Ints strides)
      : shape_(shape), strides_(std::move(strides)), index_(shape.size()) {}

  size_t next() {
    const auto current = static_cast<size_t>(position_);
    for (size_t axis = shape_.size(); axis-- > 0;) {
      position_ += strides_[axis];
      if (++index_[axis] < shape_[axis]) break;
      position_ -= strides_[axis] * std::exchange(index_[axis], 0);
    }
    return current;
  }

 private:
  Ints shape_, strides_, index_;
  int64_t position_ = 0;
};

template <typename T>
struct Reduction {
  T (*combine)(T, T);
  T start;
  bool squares = false;
};

// Reads the operand in blocks, as it may be a weight (weight_norm takes a kernel's norms).
template <typename T>
std::vector<T> reduced(const Tensor& x, const Ints& kept_shape, const Reduction<T>& reduction) {
  constexpr int64_t kMostReducedElements = int64_t{1} << 24;
  constexpr int64_t kBlock = 1 << 16;
  const int64_t count = count_within(x.shape(), kMostReducedElements);
  std::vector<T> totals(static_cast<size_t>(count_within(kept_shape, kMostComputedElements)),
                        reduction.start);
  Ints strides = row_major_strides(kept_shape);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (kept_shape[axis] == 1) strides[axis] = 0;
  }
  Odometer odometer(x.shape(), strides);
  std::vector<T> block;
  for (int64_t first = 0; first < count; first += kBlock) {
    load(x.reshaped({count}).sliced(0, first, std::min(kBlock, count - first)), block);
    for (const T value : block) {
      T& total = totals[odometer.next()];
      total = reduction.combine(total, reduction.squares ? multiply(value, value) : value);
    }
  }
  return totals;
}

template <typename T>
Reduction<T> reduction_of(Op op, T (*(*binary)(Op, bool))(T, T)) {
  using Limits = std::numeric_limits<T>;
  const T highest = Limits::has_infinity ? Limits::infinity() : Limits::max();
  const T lowest = Limits::has_infinity ? -highest : Limits::min();
  if (op == Op::ReduceProd) return {binary(Op::Mul, false), 1};
  if (op == Op::ReduceMax) return {binary(Op::Max, false), lowest};
  if (op == Op::ReduceMin) return {binary(Op::Min, false), highest};
  return {binary(Op::Add, false), 0, op == Op::ReduceL2 || op == Op::ReduceSumSquare};
}

std::optional<Tensor> fold_reduce(const Node& node) {
  const Tensor& x = constant_operand(node, 0);
  const Ints axes = constant_operand(node, 1).ints();
  if (axes.empty() || x.numel() == 0 || x.rank() == 0) return std::nullopt;
  std::vector<bool> is_reduced(x.shape().size());
  for (const int64_t axis : axes) is_reduced[static_cast<size_t>(wrap_axis(axis, x.rank()))] = true;
  Ints kept;
  Ints shape;
  for (size_t axis = 0; axis < is_reduced.size(); ++axis) {
    kept.push_back(is_reduced[axis] ? 1 : x.shape()[axis]);
    if (!is_reduced[axis] || node.attributes.int_or("keepdims", 1) != 0)
      shape.push_back(kept.back());
  }
  if (is_float(x.dtype())) {
    Floats totals = reduced(x, kept, reduction_of<double>(node.op, binary_float));
    const double terms = static_cast<double>(x.numel()) / static_cast<double>(totals.size());
    for (double& total : totals) {
      if (node.op == Op::ReduceMean) total /= terms;
      if (node.op == Op::ReduceL2) total = std::sqrt(total);
    }
    return store(x.dtype(), shape, totals);
  }
  if (!is_computable_integer(x.dtype()) || node.op == Op::ReduceMean || node.op == Op::ReduceL2) {
    return std::nullopt;
  }
  return store(x.dtype(), shape, reduced(x, kept, reduction_of<int64_t>(node.op, binary_int)));
}

template <typename T>
Tensor running_sum(const Node& node) {
  const Tensor& x = constant_operand(node, 0);
  const Ints axes = constant_operand(node, 1).ints();
  require(axes.size() == 1 && x.rank() > 0, "a running sum takes one axis");
  const auto axis = static_cast<size_t>(wrap_axis(axes.front(), x.rank()));
  const int64_t length = x.shape()[axis];
  const int64_t stride = row_major_strides(x.shape())[axis];
  const bool exclusive = node.attributes.int_or("exclusive", 0) != 0;
  const bool reverse = node.attributes.int_or("reverse", 0) != 0;
  std::vector<T> values = values_of<T>(x, x.shape());
  for (int64_t first = 0; first < x.numel(); ++first) {
    if (first / stride % length != 0) continue;
    T total = 0;
    for (int64_t i = 0; i < length; ++i) {
      T& value = values[static_cast<size_t>(first + (reverse ? length - 1 - i : i) * stride)];
      const T before = std::exchange(total, add(total, value));
      value = exclusive ? before : total;
    }
  }
  return store(x.dtype(), x.shape(), values);
}

template <typename T>
Tensor matrix_product(const Tensor& a, const Tensor& b) {
  constexpr int64_t kMostProducts = int64_t{1} << 24;
  require(a.rank() >= 2 && b.rank() >= 2, "only matrices are multiplied");
  const int64_t rows = a.shape().end()[-2];
  const int64_t inner = a.shape().back();
  const int64_t columns = b.shape().back();
  const Ints batch = broadcast_sizes({a.shape().begin(), a.shape().end() - 2},
                                     {b.shape().begin(), b.shape().end() - 2});
  const auto batched = [&](std::initializer_list<int64_t> last) {
    Ints shape = batch;
    shape.insert(shape.end(), last);
    return shape;
  };
  const int64_t products = count_within(batched({rows, inner, columns}), kMostProducts);
  const Ints shape = batched({rows, columns});
  std::vector<T> result(static_cast<size_t>(count_within(shape, kMostComputedElements)));
  const std::vector<T> left = values_of<T>(a, batched({rows, inner}));
  const std::vector<T> right = values_of<T>(b, batched({inner, columns}));
  for (int64_t i = 0; i * columns < products; ++i) {
    T* out = result.data() + i / inner * columns;
    const T* in = right.data() + (i / (inner * rows) * inner + i % inner) * columns;
    const T factor = left[static_cast<size_t>(i)];
    for (int64_t j = 0; j < columns; ++j) out[j] = add(out[j], multiply(factor, in[j]));
  }
  return store(a.dtype(), shape, result);
}

}  // namespace

const Tensor& constant_operand(const Node& node, size_t index) {
  const Tensor* tensor = node.input(index) ? node.input(index).constant() : nullptr;
  require(tensor != nullptr, "an operand is not constant");
  return *tensor;
}

Ints broadcast_sizes(const Ints& a, const Ints& b) {
  return static_values(broadcast_shapes(to_dims(a), to_dims(b)));
}

int64_t count_within(const Ints& shape, int64_t limit) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    require(size >= 0 && size <= limit / std::max<int64_t>(count, 1), "it is too large to fold");
    count *= size;
  }
  return count;
}

std::optional<Tensor> fold_elementwise(const Node& node) {
  const Op op = node.op;
  const Tensor& x = constant_operand(node, 0);
  if (op == Op::Where) {
    const Tensor& yes = constant_operand(node, 1);
    if (is_float(yes.dtype())) return choose<double>(x, yes, constant_operand(node, 2));
    if (is_integer_or_bool(yes.dtype())) return choose<int64_t>(x, yes, constant_operand(node, 2));
  } else if (op == Op::Clip && node.attributes.empty()) {
    std::optional<Tensor> result = x;
    if (node.input(1)) result = fold_binary(Op::Max, x, constant_operand(node, 1));
    if (node.input(2) && result) result = fold_binary(Op::Min, *result, constant_operand(node, 2));
    return result;
  } else if (node.inputs.size() == 2) {
    return fold_binary(op, x, constant_operand(node, 1), node.attributes.int_or("fmod", 0) != 0);
  } else if (is_float(x.dtype()) && unary_float(op)) {
    return map(unary_float(op), x, op == Op::IsNaN ? DType::Bool : x.dtype());
  } else if (is_computable_integer(x.dtype()) && unary_int(op)) {
    return map(unary_int(op == Op::BitwiseNot && x.dtype() == DType::Bool ? Op::Not : op), x,
               x.dtype());
  }
  return std::nullopt;
}

std::optional<Tensor> fold_accumulation(const Node& node) {
  const Tensor& x = constant_operand(node, 0);
  if (!is_float(x.dtype()) && !is_computable_integer(x.dtype())) return std::nullopt;
  switch (node.op) {
    case Op::ReduceSum:
    case Op::ReduceMean:
    case Op::ReduceProd:
    case Op::ReduceMax:
    case Op::ReduceMin:
    case Op::ReduceL2:
    case Op::ReduceSumSquare:
      return fold_reduce(node);
    case Op::CumSum:
      return is_float(x.dtype()) ? running_sum<double>(node) : running_sum<int64_t>(node);
    case Op::MatMul:
      return is_float(x.dtype()) ? matrix_product<double>(x, constant_operand(node, 1))
                                 : matrix_product<int64_t>(x, constant_operand(node, 1));
    default:
      return std::nullopt;
  }
}

}  // namespace opcast
