#include "precision/magnitudes.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "builder/ops.h"
#include "legalise/ranges.h"
#include "precision/retype.h"

namespace opcast {
namespace {

// Why a value needs float32 whatever its size. It lasts until the value is divided out again, or
// goes through a layer or a bounded function.
enum class Kind : uint8_t {
  Ordinary,
  Count,      // made from a size or another integer
  Statistic,  // a sum, an exponential, or something with an epsilon added
  Inverse,    // one over a statistic or a count
};

// The defaults describe an input of which nothing is known.
struct Magnitude {
  double peak = 8;
  double typical = 1;  // the root mean square
  int layers = 0;      // since the last value whose size was known
  Kind kind = Kind::Ordinary;
  bool is_certain = false;
  bool holds_mask = false;  // `peak` leaves it out
  bool has_data = true;     // otherwise it is made of integers and small constants
};

constexpr int kWorstCaseLayers = 2;
constexpr int64_t kMostElementsOfSmallConstant = 4096;

double size_or(const Dim& size, double otherwise) {
  return size.is_static() ? static_cast<double>(size.value()) : otherwise;
}

bool is_float32(Value x) { return x && x.dtype() == DType::F32; }

class Estimator {
 public:
  Estimator(const PrecisionJob& job, DType half, const FactsByValue& weights, const ValueSet& masks)
      : job_(job),
        half_(half),
        weights_(weights),
        masks_(masks),
        magnitudes_(job.graph.value_count()),
        measured_(job.graph.value_count()),
        needs_{std::vector<Need>(job.graph.value_count())} {
    for_each_node(job.graph.body, [&](const Node& node) { nodes_.push_back(&node); });
  }

  Needs run() && {
    // bfloat16 has the range of float32, so there is nothing to measure.
    if (job_.run_probe && half_ == DType::F16) measure();
    for (const Value input : job_.graph.body.parameters) settle(input, {});
    for (const Node* node : nodes_) {
      for (const Value output : node->outputs) {
        if (is_float(output.dtype())) settle(output, with_history(*node, estimate(*node)));
      }
      check_operands(*node);
    }
    find_exact_values();
    return std::move(needs_);
  }

 private:
  const Magnitude& of(Value x) const { return magnitudes_[x->id]; }
  const WeightFacts* facts_of(Value x) const {
    const auto found = weights_.find(x.get());
    return found == weights_.end() ? nullptr : &found->second;
  }
  void need(Value x, Need need) {
    if (is_float32(x)) needs_.of_value[x->id] = std::max(needs_.of_value[x->id], need);
  }

  void measure() {
    std::vector<Watch> watches;
    const auto watch = [&](Value x) {
      if (!is_float32(x) || x.type().kind != Type::Kind::Tensor || x.constant() != nullptr) return;
      watches.push_back({.value = x, .wants_only_peak = true});
    };
    std::ranges::for_each(job_.graph.body.parameters, watch);
    for (const Node* node : job_.graph.body.nodes) std::ranges::for_each(node->outputs, watch);
    const std::vector<Observation> seen = observe(job_.graph, watches, job_.run_probe);
    for (size_t i = 0; i < watches.size(); ++i) {
      if (!seen[i].empty()) measured_[watches[i].value->id] = seen[i].high.front();
    }
  }

  void settle(Value x, Magnitude magnitude) {
    // Other inputs will give larger values than the calibration data did.
    constexpr double kHeadroom = 2;
    if (masks_.contains(x.get())) {
      magnitude = {.holds_mask = true, .has_data = magnitude.has_data};
    } else if (const std::optional<double> peak = measured_[x->id]; peak && !magnitude.holds_mask) {
      magnitude.peak = *peak * kHeadroom;
      magnitude.typical = std::min(magnitude.typical, *peak);
      magnitude.is_certain = true;
    }
    magnitudes_[x->id] = magnitude;
    const double limit = highest_float(half_) / (x.constant() != nullptr ? 1 : 2);
    // Below this, even the largest elements of a float16 tensor begin to lose digits.
    const bool underflows = half_ == DType::F16 && x.constant() == nullptr && magnitude.peak > 0 &&
                            magnitude.peak < 0x1p-12;
    if (!(magnitude.peak <= limit) || underflows) {
      need(x, magnitude.is_certain ? Need::Certain : Need::Estimated);
    } else if (magnitude.kind != Kind::Ordinary) {
      need(x, Need::Estimated);
    }
  }

  Magnitude with_history(const Node& node, Magnitude magnitude) const {
    const auto any_operand = [&](bool Magnitude::*flag) {
      return std::ranges::any_of(node.inputs,
                                 [&](Value x) { return x && is_float(x.dtype()) && of(x).*flag; });
    };
    if (node.op == Op::Constant) return magnitude;
    magnitude.has_data = any_operand(&Magnitude::has_data) || !node.regions.empty();
    magnitude.holds_mask =
        (node.op == Op::Add || has_trait(node.op, kCopies)) && any_operand(&Magnitude::holds_mask);
    magnitude.is_certain = false;
    return magnitude;
  }

  bool underflows(Value x) const {
    const WeightFacts* facts = facts_of(x);
    const double tolerance = float_epsilon(half_);
    return facts != nullptr && of(x).peak < 1 &&
           (facts->squared_error > tolerance * tolerance * facts->squared_norm ||
            (facts->peak > 0 && facts->squared_norm == 0));
  }

  void check_operands(const Node& node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value x = node.inputs[i];
      // A bias that is lost to rounding would have been lost in its sum as well.
      const bool is_bias =
          x && x.numel() != 1 && (node.op == Op::Add || (i == 2 && node.op != Op::Where));
      if (!is_bias && underflows(x)) need(x, Need::Certain);
      // In float32 a square has room, whatever the sum that takes it.
      if (has_trait(node.op, kReduction) && is_float32(x) && is_square(x)) need(x, Need::Estimated);
    }
    if (node.op != Op::Attention) return;
    const double depth = size_or(node.input(0).dim(-1), 64);
    const Magnitude &query = of(node.input(0)), &key = of(node.input(1));
    const double score = std::max(query.peak * key.peak, query.typical * key.typical * depth) *
                         node.attributes.float_or("scale", 1 / std::sqrt(depth));
    // Masks take the rest of the range.
    if (score > highest_float(half_) / 4) needs_.wide_inside.insert(node.output().get());
  }

  static bool is_square(Value x) {
    const Node* product = x.produced_by(Op::Mul);
    return x.produced_by(Op::Pow) != nullptr ||
           (product != nullptr && product->input(0) == product->input(1));
  }

  // As large as the largest operand, and of the operands' kind.
  Magnitude like_operands(const Node& node) const {
    std::optional<Magnitude> result;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value x = node.inputs[i];
      if (!x || !is_float(x.dtype()) || takes_only_float32(node, i)) continue;
      const Magnitude& next = of(x);
      if (!result) result = next;
      result->peak = std::max(result->peak, next.peak);
      result->typical = std::max(result->typical, next.typical);
      result->layers = std::max(result->layers, next.layers);
      result->kind = std::max(result->kind, next.kind);
      const bool adds_epsilon = node.op == Op::Add || node.op == Op::Max || node.op == Op::Clip;
      if (adds_epsilon && x.numel() == 1 && underflows(x)) result->kind = Kind::Statistic;
    }
    return result.value_or(Magnitude());
  }

  Magnitude of_constant(Value x) const {
    const WeightFacts* facts = facts_of(x);
    if (facts == nullptr || x.constant()->numel() == 0) return {.has_data = false};
    const int64_t count = x.constant()->numel();
    return {.peak = facts->peak,
            .typical = std::sqrt(facts->squared_norm / static_cast<double>(count)),
            .is_certain = true,
            .has_data = count > kMostElementsOfSmallConstant || (x.rank() > 1 && !x->name.empty())};
  }

  Magnitude of_cast(Value x) const {
    // A model that is in the half type already has its reasons to leave it.
    if (x.dtype() == half_) return {.kind = Kind::Count};
    if (is_float(x.dtype())) return of(x);
    const Interval range = value_range(x);
    if (!contains(exact_integers(half_), range)) return {.kind = Kind::Count};
    const auto peak = static_cast<double>(std::max(-range.low, range.high));
    return {.peak = peak, .typical = peak / 2};
  }

  Magnitude of_norm(const Node& node) const {
    const Value x = node.input(0);
    const bool is_by_row = node.op == Op::LayerNormalization || node.op == Op::RMSNormalization;
    const double largest = is_by_row ? std::sqrt(size_or(x.dim(-1), 4096)) : 16;
    const Magnitude& gain = of(node.input(1));
    const Magnitude bias = node.input(2) ? of(node.input(2)) : Magnitude{0, 0};
    return {largest * gain.peak + bias.peak, std::hypot(gain.typical, bias.typical)};
  }

  // `by_rows` says whether each row of the weight, or each column, makes one channel of the result.
  Magnitude of_layer(Value x, Value weight, bool by_rows, Value bias) const {
    const Magnitude& in = of(x);
    const WeightFacts* facts = facts_of(weight);
    Magnitude out = {.layers = in.layers + 1};
    if (facts == nullptr || weight.rank() < 2) return out;
    const WeightFacts::Norms& norms = facts->norms[by_rows ? 0 : 1];
    if (in.layers < kWorstCaseLayers) {
      const auto rows = static_cast<double>(weight.constant()->shape()[0]);
      const double terms = by_rows ? static_cast<double>(weight.constant()->numel()) / rows : rows;
      out.peak = std::max(in.peak, in.typical * std::sqrt(terms)) * norms.largest;
      out.typical = in.typical * norms.median;
    } else {
      const double typical = std::max(in.typical, 1.0);
      out.peak = Magnitude().peak * typical * norms.largest;
      out.typical = typical * norms.median;
    }
    if (bias) out.peak += of(bias).peak;
    return out;
  }

  Magnitude of_matrix_product(const Node& node) const {
    const Value a = node.input(0), b = node.input(1);
    if (b.constant() != nullptr && b.rank() == 2) {
      return of_layer(a, b, node.attributes.int_or("transB", 0) != 0, node.input(2));
    }
    const Magnitude &left = of(a), &right = of(b);
    if (a.produced_by(Op::Softmax) != nullptr) return {right.peak, right.typical, right.layers};
    const double terms = size_or(a.dim(-1), 64);
    const double typical = left.typical * right.typical * std::sqrt(terms);
    return {std::max(left.peak * right.peak, typical * std::sqrt(terms)), typical,
            std::max(left.layers, right.layers)};
  }

  // Data over a statistic is a norm, however it is spelled.
  Magnitude divided_out(Value x, Value divisor, Value result) const {
    if (!of(x).has_data) return {.kind = of(x).kind == Kind::Count ? Kind::Count : Kind::Inverse};
    if (!of(divisor).has_data) {
      Magnitude quotient = of(x);
      if (quotient.kind == Kind::Count) quotient.kind = Kind::Ordinary;
      return quotient;
    }
    return {.peak = result.rank() > 0 ? std::sqrt(size_or(result.dim(-1), 4096)) : 1};
  }

  Magnitude of_product(const Node& node) const {
    const Value a = node.input(0), b = node.input(1);
    if (of(a).kind == Kind::Inverse && of(b).has_data) return divided_out(b, a, node.output());
    if (of(b).kind == Kind::Inverse && of(a).has_data) return divided_out(a, b, node.output());
    Magnitude product = like_operands(node);
    product.peak = of(a).peak * of(b).peak;
    product.typical = of(a).typical * of(b).typical;
    return product;
  }

  Magnitude of_quotient(const Node& node) const {
    const Value a = node.input(0), b = node.input(1);
    if (of(b).kind != Kind::Ordinary) return divided_out(a, b, node.output());
    Magnitude quotient = of(a);
    if (b.constant() != nullptr && of(b).typical > 0) {
      quotient.peak /= of(b).typical;
      quotient.typical /= of(b).typical;
    }
    return quotient;
  }

  static Magnitude raised_to(Magnitude base, double exponent) {
    if (exponent < 0) return {.kind = Kind::Inverse};
    base.peak = std::pow(base.peak, exponent);
    base.typical = std::pow(base.typical, exponent);
    return base;
  }

  // A sum of a few terms, as of a block's branches or a token's experts, is like so many Adds.
  Magnitude of_sum(const Node& node) const {
    constexpr double kLongestShortSum = 16;
    Magnitude sum = like_operands(node);
    const double terms = size_or(reduced_size(node), kLongestShortSum + 1);
    if (terms > kLongestShortSum || is_square(node.input(0))) {
      sum.kind = Kind::Statistic;
    } else {
      sum.peak *= std::sqrt(terms);
      sum.typical *= std::sqrt(terms);
    }
    return sum;
  }

  Magnitude of_clip(const Node& node) const {
    Magnitude result = like_operands(node);
    const Magnitude& x = of(node.input(0));
    result.peak = x.peak;
    result.typical = x.typical;
    const auto bound = [&](size_t i) {
      return node.input(i) ? std::abs(constant_number(node.input(i)).value_or(x.peak)) : x.peak;
    };
    result.peak = std::min(x.peak, std::max(bound(1), bound(2)));
    result.typical = std::min(x.typical, result.peak);
    return result;
  }

  Magnitude estimate(const Node& node) const {
    const Value x = node.input(0);
    Magnitude result = like_operands(node);
    switch (node.op) {
      case Op::Constant:
        return of_constant(node.output());
      case Op::ConstantOfShape: {
        const Attribute* fill = node.attributes.find("value");
        const double size = fill != nullptr ? std::abs(fill->as_tensor().floats().at(0)) : 0;
        return std::isfinite(size) ? Magnitude{size, size} : Magnitude();
      }
      case Op::Cast:
        return of_cast(x);
      case Op::Range:
      case Op::DequantizeLinear:
        return {.kind = Kind::Count};
      case Op::LayerNormalization:
      case Op::RMSNormalization:
      case Op::InstanceNormalization:
      case Op::GroupNormalization:
      case Op::BatchNormalization:
        return of_norm(node);
      case Op::Conv:
      case Op::ConvTranspose:
        return of_layer(x, node.input(1), true, node.input(2));
      case Op::MatMul:
      case Op::Gemm:
        return of_matrix_product(node);
      case Op::Attention:
        return {of(node.input(2)).peak, of(node.input(2)).typical, of(node.input(2)).layers};
      case Op::Mul:
        return of_product(node);
      case Op::Div:
        return of_quotient(node);
      case Op::Add:
      case Op::Sub:
        result.peak = std::hypot(of(x).peak, of(node.input(1)).peak);
        result.typical = std::hypot(of(x).typical, of(node.input(1)).typical);
        return result;
      case Op::Pow:
        return raised_to(of(x), constant_number(node.input(1)).value_or(1));
      case Op::Sqrt:
        return raised_to(of(x), 0.5);
      case Op::Reciprocal:
        return raised_to(of(x), -1);
      case Op::Clip:
        return of_clip(node);
      case Op::Relu:
      case Op::Gelu:
      case Op::HardSwish:
        result.typical *= std::sqrt(0.5);
        return result;
      case Op::Sigmoid:
      case Op::HardSigmoid:
      case Op::Tanh:
      case Op::Erf:
      case Op::Sin:
      case Op::Cos:
      case Op::Sign:
      case Op::Softsign:
      case Op::Softmax:
      case Op::LSTM:
      case Op::GRU:
        return {1, 0.5};
      case Op::Log:
      case Op::Einsum:
      case Op::RandomNormalLike:
      case Op::RandomUniformLike:
        return {};
      case Op::ReduceMean:
        if (is_square(x)) result.kind = Kind::Statistic;
        return result;
      case Op::ReduceSum:
        return of_sum(node);
      case Op::Exp:
      case Op::Sinh:
      case Op::Cosh:
      case Op::CumSum:
      case Op::ReduceProd:
      case Op::ReduceL1:
      case Op::ReduceL2:
      case Op::ReduceSumSquare:
      case Op::DFT:
      case Op::STFT:
      case Op::Det:
        result.kind = Kind::Statistic;
        return result;
      default:
        return result;
    }
  }

  // Whether a small change in the operand can make a large one in the result.
  static bool needs_every_digit(const Node& node, size_t operand) {
    switch (node.op) {
      case Op::Cast:
        return is_integer(node.output().dtype());
      case Op::Floor:
      case Op::Ceil:
      case Op::Round:
      case Op::Mod:
      case Op::Sin:
      case Op::Cos:
      case Op::Tan:
      case Op::Range:
      case Op::QuantizeLinear:
        return true;
      case Op::GridSample:
      case Op::RoiAlign:
        return operand == 1;
      default:
        return takes_only_float32(node, operand);
    }
  }

  // Positions, angles and sizes are computed in float32, from the last layer before them.
  void find_exact_values() {
    std::vector<bool> is_exact(magnitudes_.size());
    for (const Node* node : std::views::reverse(nodes_)) {
      const Value y = node->output();
      const bool is_arithmetic =
          has_trait(node->op, kElementwise) || has_trait(node->op, kCopies) || !of(y).has_data;
      const bool passes_on = is_arithmetic && std::ranges::any_of(node->outputs, [&](Value output) {
                               return is_exact[output->id];
                             });
      for (size_t i = 0; i < node->inputs.size(); ++i) {
        const Value x = node->inputs[i];
        if (!is_float32(x) || !(passes_on || needs_every_digit(*node, i))) continue;
        is_exact[x->id] = true;
        need(x, Need::Estimated);
      }
    }
  }

  const PrecisionJob& job_;
  DType half_;
  const FactsByValue& weights_;
  const ValueSet& masks_;
  std::vector<const Node*> nodes_;
  std::vector<Magnitude> magnitudes_;
  std::vector<std::optional<double>> measured_;
  Needs needs_;
};

}  // namespace

Needs find_wide_values(const PrecisionJob& job, DType half, const FactsByValue& weights,
                       const ValueSet& masks) {
  return Estimator(job, half, weights, masks).run();
}

}  // namespace opcast
