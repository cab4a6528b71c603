// int8-static: QuantizeLinear and DequantizeLinear around each layer, with ranges from calibration.
// A runtime joins them with the layer into an integer kernel.
#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "builder/ops.h"
#include "precision/kept_modules.h"
#include "precision/modes.h"
#include "tensor/convert.h"
#include "tensor/elements.h"

namespace opcast {
namespace {

using Kind = Layer::Kind;

// Past this share of noise, eight bits cannot hold an input, and its layer reads floats.
constexpr double kMostNoise = 0.12;

bool is_activation(Value x) {
  return x && (x.dtype() == DType::F32 || is_half(x.dtype())) && x.constant() == nullptr &&
         x.type().kind == Type::Kind::Tensor;
}

// Runtimes have integer kernels for these, so quantising them spares two conversions.
bool computes_on_integers(Op op) {
  return op == Op::Add || op == Op::Mul || op == Op::Concat || op == Op::Sigmoid ||
         op == Op::LeakyRelu || op == Op::AveragePool || op == Op::GlobalAveragePool;
}

// The result holds only elements of the first operand, so one scheme serves both.
bool only_moves(const Node& node) {
  if (node.op == Op::Resize) return node.attributes.string_or("mode", "nearest") == "nearest";
  return node.outputs.size() == 1 &&
         (node.op == Op::MaxPool || node.op == Op::Transpose || has_trait(node.op, kKeepsOrder));
}

// The clamping of QuantizeLinear does the work of such a node.
bool is_clamp(const Node& node) {
  return node.op == Op::Relu ||
         (node.op == Op::Clip && node.input(1) && constant_number(node.input(1)) == 0 &&
          (!node.input(2) || node.input(2).constant() != nullptr));
}

class StaticQuantiser {
 public:
  StaticQuantiser(const PrecisionJob& job, const Abilities& target) : job_(job), target_(target) {}

  void run(const std::vector<Weight>& weights, const ChannelSurvey& survey) {
    for (const Weight& weight : weights) {
      for (const Layer& layer : weight.layers) {
        Plan& plan = plans_[layer.node];
        plan.uses.push_back({&layer, nullptr});
        const bool multiplies = layer.kind == Kind::Product || layer.kind == Kind::Convolution;
        if (!multiplies || !is_activation(layer.node->input(0))) continue;
        // A Transpose would stand between the layer and its DequantizeLinear.
        if (target_.whole_layers && weight.is_tied_embedding()) continue;
        plan.is_integer_layer = true;
        plan.factors = survey.evening_factors(weight);
      }
    }
    place_conversions();
    fit_schemes();
    for (const Weight& weight : weights) store_weight(weight, survey);
    Builder builder(job_.graph, job_.diagnostics);
    builder.rewrite([&](Node& node) { return rewrite(node); });
  }

 private:
  struct Use {
    const Layer* layer;
    const StoredWeight* stored;
  };
  // Schemes go by the number of their watch.
  struct Plan {
    std::vector<Use> uses;
    bool is_integer_layer = false;
    Floats factors;                     // that divide its input first
    std::map<size_t, size_t> operands;  // the scheme of each that is quantised
    std::optional<size_t> result;
    std::optional<size_t> own_result;  // of a layer, even if a clamp comes before the rounding
  };

  size_t watch(Value x, Floats divisors = {}) {
    watches_.push_back({.value = x, .divisors = std::move(divisors)});
    return watches_.size() - 1;
  }

  size_t scheme_of(Value x) {
    const auto known = scheme_numbers_.find(x.get());
    return known != scheme_numbers_.end() ? known->second : scheme_numbers_[x.get()] = watch(x);
  }

  // The layers that share an input share its factors too, since both come from its channels.
  size_t scheme_of_evened(Value x, const Floats& factors) {
    const auto known = evened_.find(x.get());
    return known != evened_.end() ? known->second : evened_[x.get()] = watch(x, factors);
  }

  size_t quantise_result(const Node& node, std::optional<size_t> scheme = {}) {
    const Node* last = &node;
    if (const auto user = users_.find(node.output().get());
        !scheme && node.output()->uses == 1 && user != users_.end() && is_clamp(*user->second)) {
      last = user->second;
    }
    const Value y = last->output();
    plans_[last].result = scheme_numbers_[y.get()] = scheme ? *scheme : scheme_of(y);
    integer_results_.insert(y.get());
    return scheme_numbers_[y.get()];
  }

  void place_layer(const Node& node, Plan& plan) {
    const Value x = node.input(0);
    plan.operands[0] = plan.factors.empty() ? scheme_of(x) : scheme_of_evened(x, plan.factors);
    // A target with MatMulInteger can give a product's result in floats, which loses nothing. One
    // that wants symmetric integers chooses for itself where a result is rounded.
    const bool is_product = node.op == Op::MatMul || node.op == Op::Gemm;
    if (target_.symmetric || (is_product && target_.quantises_dynamically())) return;
    plan.own_result = quantise_result(node);
  }

  void place_other(const Node& node) {
    const auto is_integer = [&](Value x) { return x && integer_results_.contains(x.get()); };
    const auto has_scheme = [&](Value x) { return x && scheme_numbers_.contains(x.get()); };
    if (is_kept(node, job_.options.kept_modules)) return;
    if (only_moves(node) && is_integer(node.input(0))) {
      quantise_result(node, scheme_of(node.input(0)));
    } else if (computes_on_integers(node.op) && std::ranges::any_of(node.inputs, is_integer) &&
               std::ranges::all_of(node.inputs, has_scheme)) {
      for (size_t i = 0; i < node.inputs.size(); ++i)
        plans_[&node].operands[i] = scheme_of(node.inputs[i]);
      quantise_result(node);
    } else if (target_.symmetric && node.op == Op::Add) {
      // A residual sum joins its convolution only if the shortcut is in integers too.
      for (size_t i = 0; i < 2; ++i) {
        if (!has_scheme(node.input(i)) || node.input(1 - i).produced_by(Op::Conv) == nullptr)
          continue;
        plans_[&node].operands[i] = scheme_of(node.input(i));
      }
    }
  }

  void place_conversions() {
    count_uses(job_.graph);
    for_each_node(job_.graph.body, [&](const Node& node) {
      for (const Value x : node.inputs) {
        if (!x) continue;
        // Reading a tensor's sizes does not stand in the way.
        if (node.op == Op::Sizes) --x->uses;
        if (node.op != Op::Sizes) users_[x.get()] = &node;
      }
    });
    for_each_node(job_.graph.body, [&](const Node& node) {
      const auto found = plans_.find(&node);
      if (found != plans_.end() && found->second.is_integer_layer) {
        place_layer(node, found->second);
      } else {
        place_other(node);
      }
    });
  }

  void fit_schemes() {
    for (const Observation& seen : observe(job_.graph, watches_, job_.run_probe)) {
      std::optional<Scheme>& scheme = schemes_.emplace_back();
      if (!seen.empty()) scheme = fit_scheme(seen, target_.symmetric);
      if (scheme && scheme->noise > kMostNoise) scheme.reset();
    }
    int64_t layers = 0, float_layers = 0;
    for_each_node(job_.graph.body, [&](const Node& node) {
      const auto found = plans_.find(&node);
      if (found == plans_.end() || !found->second.is_integer_layer) return;
      Plan& plan = found->second;
      ++layers;
      const bool is_whole = !plan.own_result || schemes_[*plan.own_result];
      if (schemes_[plan.operands.at(0)] && (is_whole || !target_.whole_layers)) return;
      ++float_layers;
      plan = {.uses = plan.uses};
    });
    if (float_layers == 0) return;
    job_.diagnostics.note(
        NoteKind::Precision,
        cat(float_layers, " of ", layers, " layers have int8 weights but compute in floats: their ",
            "inputs have outliers that one range cannot hold, or lie in a branch or a loop"));
  }

  DType scale_dtype(const Node& node) const {
    return target_.scale_dtype_for(node.output().dtype());
  }

  bool has_integer_bias(const Node& node) const {
    const Value bias = node.input(2);
    return bias && bias.constant() != nullptr && bias.shape() == Dims{node.output().dim(1)} &&
           scale_dtype(node) == DType::F32 && !target_.symmetric &&
           node.attributes.float_or("alpha", 1) == 1 && node.attributes.float_or("beta", 1) == 1 &&
           (node.op != Op::ConvTranspose || node.attributes.int_or("group", 1) == 1);
  }

  double input_scale(const Plan& plan) const {
    return round_to(DType::F32, schemes_[plan.operands.at(0)]->scale);
  }

  void store_weight(const Weight& weight, const ChannelSurvey& survey) {
    Rounding rounding = {.grid = kGridOfIntegerLayer};
    bool has_integer_layer = false;
    for (const Layer& layer : weight.layers) {
      const Plan& plan = plans_.at(layer.node);
      if (!plan.is_integer_layer) continue;
      has_integer_layer = true;
      rounding.factors = plan.factors;
      rounding.grid.scale_dtype = scale_dtype(*layer.node);
      if (!has_integer_bias(*layer.node)) continue;
      // The bias is counted in the product of the two scales, and must fit 32 bits beside the sum.
      const Floats bias = layer.node->input(2).constant()->floats();
      rounding.least_scales.resize(bias.size(), 1e-20);
      for (size_t i = 0; i < bias.size(); ++i) {
        rounding.least_scales[i] =
            std::max(rounding.least_scales[i], std::abs(bias[i]) / input_scale(plan) * 0x1p-29);
      }
    }
    stored_.push_back(has_integer_layer ? store(job_, weight, std::move(rounding), Layout::Plain)
                                        : store_weight_only(job_, target_, weight, survey));
    for (const Layer& layer : weight.layers) {
      for (Use& use : plans_.at(layer.node).uses) {
        if (use.layer == &layer) use.stored = &stored_.back();
      }
    }
  }

  Value rounded(Value x, size_t number) {
    const std::optional<Scheme>& scheme = schemes_[number];
    const auto done = rounded_.find(x.get());
    if (!scheme || (done != rounded_.end() && done->second == number)) return x;
    Builder& b = x.builder();
    // float16 has too few digits for a very small scale.
    const DType dtype = scheme->scale < 0x1p-18 ? DType::F32 : target_.scale_dtype_for(x.dtype());
    const Value scale = b.scalar(scheme->scale, dtype);
    const Value zero = b.integer(scheme->zero_point, target_.symmetric ? DType::I8 : DType::U8);
    const Value integers = emit(Op::QuantizeLinear, {cast(x, dtype), scale, zero});
    const Value result = cast(emit(Op::DequantizeLinear, {integers, scale, zero}), x.dtype());
    rounded_[result.get()] = number;
    return result;
  }

  static Value integer_bias(Value bias, double input_scale, const QuantisedMatrix& matrix) {
    Floats scales = matrix.scales().floats();
    matrix.scales().elements().release();
    Floats steps = bias.constant()->floats();
    for (size_t i = 0; i < scales.size(); ++i) {
      scales[i] = round_to(DType::F32, scales[i] * input_scale);
      steps[i] = std::nearbyint(steps[i] / scales[i]);
    }
    Builder& b = bias.builder();
    const Ints& shape = bias.constant()->shape();
    const Value integers = b.constant(Tensor::from_floats(DType::I32, shape, steps), bias->name);
    const Value scale = b.constant(Tensor::from_floats(DType::F32, shape, scales));
    return cast(emit(Op::DequantizeLinear, {integers, scale}, {{"axis", 0}}), bias.dtype());
  }

  std::optional<Values> rewrite(Node& node) {
    const auto found = plans_.find(&node);
    if (found == plans_.end()) return std::nullopt;
    const Plan& plan = found->second;
    if (!plan.factors.empty()) node.inputs[0] = divided_by_channel(node.inputs[0], plan.factors);
    for (const auto& [operand, number] : plan.operands) {
      node.inputs[operand] = rounded(node.inputs[operand], number);
    }
    for (const auto [layer, stored] : plan.uses) {
      if (!plan.is_integer_layer) {
        if (auto results = with_stored_weight(node, *layer, *stored, target_)) return results;
        continue;
      }
      node.inputs[layer->operand] = dequantised(*stored, *layer, target_);
      if (!has_integer_bias(node)) continue;
      node.inputs[2] = integer_bias(node.inputs[2], input_scale(plan), stored->matrix);
    }
    if (!plan.result) return std::nullopt;
    // Unsigned integers that start at 0 need no Relu, and OpenCV fails to join one with an Add.
    const std::optional<Scheme>& scheme = schemes_[*plan.result];
    if (node.op == Op::Relu && scheme && scheme->zero_point == 0 && !target_.symmetric) {
      return Values{rounded(node.input(0), *plan.result)};
    }
    const Value same = emit(node.op, node.inputs, node.attributes, node.output().type());
    return Values{rounded(same, *plan.result)};
  }

  const PrecisionJob& job_;
  const Abilities& target_;
  std::unordered_map<const Node*, Plan> plans_;
  std::unordered_map<const ValueInfo*, const Node*> users_;  // the last of each value
  std::vector<Watch> watches_;
  std::vector<std::optional<Scheme>> schemes_;  // nothing for a value that stays in floats
  std::unordered_map<const ValueInfo*, size_t> scheme_numbers_, evened_, rounded_;
  std::unordered_set<const ValueInfo*> integer_results_;
  std::deque<StoredWeight> stored_;
};

}  // namespace

void quantise_statically(const PrecisionJob& job, const Abilities& target,
                         const std::vector<Weight>& weights, const ChannelSurvey& survey) {
  StaticQuantiser(job, target).run(weights, survey);
}

}  // namespace opcast
