// Folds constant factors and offsets into the weights of the layer before them. Only layers that
// sum many terms take them: their rounding is unspecified already, while `x * 0.1 * 10` is exact.
#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <utility>

#include "builder/ops.h"
#include "optimise/match.h"
#include "optimise/rewrites.h"

namespace opcast {
namespace {

// x * factors + offsets. Each has one number, or one for each position along `axis`.
struct Affine {
  Floats factors = {1};
  Floats offsets = {0};
  int64_t axis = 0;
  std::string bias_name;  // for a bias that the layer did not have

  bool is_uniform() const { return factors.size() == 1 && offsets.size() == 1; }
  bool scales() const { return factors != Floats{1}; }
  bool shifts() const { return offsets != Floats{0}; }
  bool runs_along(int64_t channels) const { return is_uniform() || axis == channels; }
};

double at(const Floats& numbers, size_t index) { return numbers[numbers.size() == 1 ? 0 : index]; }

bool is_constant_or_absent(Value value) { return !value || value.constant(); }

class Folder {
 public:
  explicit Folder(const Survey& survey) : survey_(survey) {}

  // `x` after the map, with no node added; or null.
  Value fold(Value x, const Affine& map, int depth = 0) const {
    if (!x->producer || x->uses > 1 || depth == kLookBack) return {};
    const Node& node = *x->producer;
    switch (node.op) {
      case Op::Conv:
      case Op::ConvTranspose:
        return into_conv(node, map);
      case Op::Gemm:
        return into_gemm(node, map);
      case Op::MatMul:
        return into_matmul(node, map);
      case Op::LayerNormalization:
      case Op::RMSNormalization:
      case Op::BatchNormalization:
      case Op::InstanceNormalization:
        return into_norm(node, map);
      case Op::Add:
        return into_biased_matmul(node, map);
      default:
        return is_layout(node.op) ? through_layout(node, map, depth) : Value();
    }
  }

 private:
  bool can_scale(Value weight, const Affine& map) const {
    return !map.scales() || (weight.constant() && !survey_.is_shared_weight(weight));
  }

  static Value scaled(Value weight, const Affine& map, int64_t axis) {
    if (!map.scales()) return weight;
    return weight.builder().constant(weight.constant()->scaled(map.factors, axis), weight->name);
  }

  // `bias` may be null. Null comes back if there is still none.
  static Value mapped_bias(Value bias, const Affine& map, Value like, const Dim& channels) {
    if (!bias && !map.shifts()) return {};
    const Floats old = bias ? bias.constant()->floats() : Floats{0};
    Floats values(static_cast<size_t>(channels.value()));
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = at(old, i) * at(map.factors, i) + at(map.offsets, i);
    }
    return like.builder().constant(Tensor::from_floats(like.dtype(), {channels.value()}, values),
                                   bias ? bias->name : map.bias_name);
  }

  // The new node keeps the layer's origin, and so its name.
  static Value rebuilt(const Node& node, Values inputs) {
    Builder& b = node.output().builder();
    b.set_origin(node.origin);
    return emit(node.op, std::move(inputs), node.attributes, node.output().type());
  }

  Value into_conv(const Node& node, const Affine& map) const {
    const Value weight = node.input(1);
    if (!map.runs_along(1) || !can_scale(weight, map) || !is_constant_or_absent(node.input(2))) {
      return {};
    }
    const Value y = node.output();
    const Value bias = mapped_bias(node.input(2), map, y, y.dim(1));
    if (node.op == Op::Conv || map.factors.size() == 1) {
      return rebuilt(node, {node.input(0), scaled(weight, map, 0), bias});
    }
    // A transposed kernel is [inputs, outputs of one group, ...].
    const Tensor& kernel = *weight.constant();
    const int64_t per_group = kernel.shape()[1];
    const int64_t inputs_per_group = kernel.shape()[0] / node.attributes.int_or("group", 1);
    Floats factors;
    for (int64_t input = 0; input < kernel.shape()[0]; ++input) {
      const auto first = map.factors.begin() + input / inputs_per_group * per_group;
      factors.insert(factors.end(), first, first + per_group);
    }
    Ints flat(kernel.shape().begin() + 1, kernel.shape().end());
    flat.front() *= kernel.shape()[0];
    const Tensor result = kernel.reshaped(flat).scaled(factors, 0).reshaped(kernel.shape());
    return rebuilt(node, {node.input(0), y.builder().constant(result, weight->name), bias});
  }

  Value into_gemm(const Node& node, const Affine& map) const {
    const Value y = node.output();
    const Value bias = node.input(2);
    if (!map.runs_along(1) || !can_scale(node.input(1), map) || !is_constant_or_absent(bias) ||
        (bias && bias.rank() > 1) || node.attributes.float_or("beta", 1) != 1) {
      return {};
    }
    const int64_t axis = node.attributes.int_or("transB", 0) != 0 ? 0 : 1;
    return rebuilt(node, {node.input(0), scaled(node.input(1), map, axis),
                          mapped_bias(bias, map, y, y.dim(1))});
  }

  Value into_matmul(const Node& node, const Affine& map) const {
    const Value weight = node.input(1);
    if (map.shifts() || !map.runs_along(node.output().rank() - 1) || weight.rank() != 2 ||
        !can_scale(weight, map)) {
      return {};
    }
    return rebuilt(node, {node.input(0), scaled(weight, map, 1)});
  }

  Value into_biased_matmul(const Node& node, const Affine& map) const {
    const std::optional<WithConstant> sum = split_off_constant(node);
    const Node* product = sum ? sole_use_of(sum->variable, Op::MatMul) : nullptr;
    const Value y = node.output();
    if (!product || sum->constant.rank() != 1 || sum->variable.shape() != y.shape() ||
        !map.runs_along(y.rank() - 1)) {
      return {};
    }
    const Value term = into_matmul(*product, {.factors = map.factors, .axis = map.axis});
    return term ? rebuilt(node, {term, mapped_bias(sum->constant, map, y, y.dim(-1))}) : Value();
  }

  static Value into_norm(const Node& node, const Affine& map) {
    const Value y = node.output();
    const bool is_last = node.op == Op::LayerNormalization || node.op == Op::RMSNormalization;
    const int64_t axis = is_last ? y.rank() - 1 : 1;
    Values inputs = node.inputs;
    inputs.resize(std::max<size_t>(inputs.size(), 3));
    const auto is_per_channel = [&](Value operand) {
      return !operand || (operand.constant() && operand.shape() == Dims{y.dim(axis)});
    };
    if (node.outputs.size() != 1 || !map.runs_along(axis) || !is_per_channel(inputs[1]) ||
        !is_per_channel(inputs[2]) || (map.shifts() && node.op == Op::RMSNormalization) ||
        (is_last && wrap_axis(node.attributes.int_or("axis", -1), y.rank()) != axis)) {
      return {};
    }
    const Affine factors_alone{.factors = map.factors};
    const Tensor gain = *mapped_bias(inputs[1], factors_alone, y, y.dim(axis)).constant();
    inputs[1] = inputs[1]->name.empty() && map.scales() ? y.builder().constant(gain, map.bias_name)
                                                        : scaled(inputs[1], map, 0);
    inputs[2] = mapped_bias(inputs[2], map, y, y.dim(axis));
    return rebuilt(node, std::move(inputs));
  }

  Value through_layout(const Node& node, Affine map, int depth) const {
    if (!map.is_uniform()) {
      if (node.op != Op::Transpose) return {};
      map.axis = permutation_of(node)[static_cast<size_t>(map.axis)];
    }
    Values inputs = node.inputs;
    inputs[0] = fold(inputs[0], map, depth + 1);
    return inputs[0] ? rebuilt(node, std::move(inputs)) : Value();
  }

  const Survey& survey_;
};

// Far from 1, a factor could overflow or flush weights where it did not the results.
bool is_moderate(double factor) {
  return factor == 0 || (std::abs(factor) > 1e-12 && std::abs(factor) < 1e12);
}

bool all_finite(const Floats& numbers) {
  return std::ranges::all_of(numbers, [](double number) { return std::isfinite(number); });
}

Value fold_keeping_origin(Value x, const Affine& map, const Survey& survey) {
  const OriginPtr origin = x.builder().origin();
  const Value folded = Folder(survey).fold(x, map);
  x.builder().set_origin(origin);
  return folded;
}

}  // namespace

Value fold_batch_norm(const Node& node, const Survey& survey) {
  const Value x = node.input(0);
  if (node.attributes.int_or("training_mode", 0) != 0 || node.inputs.size() != 5 || x.rank() < 2) {
    return {};
  }
  std::vector<Floats> operands;
  for (size_t i = 1; i < 5; ++i) {
    if (!node.input(i).constant() || node.input(i).shape() != Dims{x.dim(1)}) return {};
    operands.push_back(node.input(i).constant()->floats());
  }
  const Floats& mean = operands[2];
  const Floats& variance = operands[3];
  Affine map{operands[0], operands[1], 1, node.input(2)->name};
  for (size_t i = 0; i < mean.size(); ++i) {
    map.factors[i] /= std::sqrt(variance[i] + node.attributes.float_or("epsilon", 1e-5));
    map.offsets[i] -= mean[i] * map.factors[i];
  }
  // float16 has little room above its weights.
  const double largest = x.dtype() == DType::F16 ? 1e2 : 1e12;
  const auto fits = [&](double factor) { return std::abs(factor) < largest; };
  if (mean.empty() || !std::ranges::all_of(map.factors, fits) || !all_finite(map.offsets))
    return {};
  return fold_keeping_origin(x, map, survey);
}

Value fold_factor_or_offset(const Node& node, const Survey& survey) {
  constexpr int64_t kMostChannels = 1 << 18;
  const std::optional<WithConstant> operands = split_off_constant(node);
  if (!operands) return {};
  const auto [x, constant] = *operands;
  const bool commutes = node.op == Op::Mul || node.op == Op::Add;
  const int64_t count = constant.constant()->numel();
  if ((x.dtype() != DType::F32 && x.dtype() != DType::F64) || (!commutes && x != node.input(0)) ||
      x.shape() != node.output().shape() || count == 0 || count > kMostChannels || !x->producer ||
      x->uses > 1) {
    return {};
  }
  const Dims& shape = constant.shape();
  const auto along = std::ranges::find(shape, Dim(count));
  if (count > 1 && along == shape.end()) return {};

  Affine map{.axis = x.rank() - (shape.end() - along), .bias_name = constant->name};
  Floats numbers = constant.constant()->floats();
  for (double& number : numbers) {
    if (node.op == Op::Div) number = 1 / number;
    if (node.op == Op::Sub) number = -number;
  }
  if (node.op == Op::Mul || node.op == Op::Div) {
    if (!std::ranges::all_of(numbers, is_moderate)) return {};
    map.factors = std::move(numbers);
  } else {
    // Adding a huge number and taking it away again is a way to round.
    const auto is_small = [](double offset) { return std::abs(offset) < 1e3; };
    if (!std::ranges::all_of(numbers, is_small)) return {};
    map.offsets = std::move(numbers);
  }
  return map.scales() || map.shifts() ? fold_keeping_origin(x, map, survey) : Value();
}

}  // namespace opcast
