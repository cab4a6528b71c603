#include "precision/masks.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <unordered_map>

#include "builder/ops.h"
#include "formulas/numerics.h"
#include "precision/kept_modules.h"
#include "tensor/convert.h"
#include "tensor/elements.h"

namespace opcast {
namespace {

// Models use anything from this down to the lowest float32.
constexpr double kMildestMask = -1e4;
// No model multiplies real data by this.
constexpr double kSurelyMask = -1e9;
// A larger constant is read only if it may be a mask: if opcast computed it, or a softmax sees it.
constexpr int64_t kLargestMask = int64_t{1} << 22;
constexpr size_t kMaskOfAttention = 3;

bool is_float32(Value x) {
  return x && x.dtype() == DType::F32 && x.type().kind == Type::Kind::Tensor;
}

// Whether a hugely negative element of an operand gives one in the result, or nothing.
bool carries_masks(const Node& node) {
  if (node.op == Op::Add) return true;
  const bool looks_at_values = has_trait(node.op, kReduction) || node.op == Op::Sign ||
                               node.op == Op::Resize || node.op == Op::TopK;
  return has_trait(node.op, kCopies) && !looks_at_values && !node.inputs.empty() &&
         node.op != Op::ConstantOfShape && std::ranges::all_of(node.outputs, is_float32);
}

struct Lowest {
  double finite = 0;
  bool has_infinity = false;
};

Lowest lowest_of(const Tensor& tensor) {
  Lowest lowest;
  if (tensor.numel() > kLargestMask) return lowest;
  for (const double number : tensor.floats()) {
    lowest.has_infinity |= number == -kInfinity;
    if (std::isfinite(number)) lowest.finite = std::min(lowest.finite, number);
  }
  return lowest;
}

class MaskFinder {
 public:
  struct Use {
    size_t operand;
    bool may_be_infinite;
  };

  MaskFinder(const PrecisionJob& job, bool has_narrow_outputs)
      : kept_(job.options.kept_modules), facts_(job.graph.value_count()) {
    count_uses(job.graph);
    std::vector<const Node*> nodes;
    for_each_node(job.graph.body, [&](const Node& node) { nodes.push_back(&node); });
    for (const Value input : job.graph.body.parameters) {
      at(input).is_input = at(input).has_data = is_float(input.dtype());
    }
    for (const Value result : job.graph.body.results) at(result).blind_uses += has_narrow_outputs;
    for (const Node* node : std::views::reverse(nodes)) count_blind_uses(*node);
    for (const Node* node : nodes) {
      find_uses(*node);
      describe(*node);
    }
  }

  std::unordered_map<const Node*, std::vector<Use>> uses;
  int most_summed = 1;

 private:
  struct Facts {
    uint32_t blind_uses = 0;  // those that cannot tell one hugely negative number from another
    bool reaches_softmax = false;
    bool has_data = false;  // otherwise it is made of integers, bools and constants
    bool is_input = false;  // or a copy of one
    bool is_mask = false;
    bool may_be_infinite = false;
    int summed = 0;  // how many raised masks it holds
  };

  Facts& at(Value x) { return facts_[x->id]; }

  bool is_blind_throughout(const Node& node) {
    const auto is_blind = [&](Value x) { return at(x).blind_uses == x->uses; };
    return carries_masks(node) && std::ranges::all_of(node.outputs, is_blind) &&
           !is_kept(node, kept_);
  }

  bool is_blind_to(const Node& node, size_t operand) {
    if (!is_float32(node.input(operand))) return false;
    const bool is_softmax =
        node.op == Op::Softmax || (node.op == Op::Attention && operand == kMaskOfAttention);
    return is_softmax ? !is_kept(node, kept_) : is_blind_throughout(node);
  }

  bool feeds_softmax(const Node& node) {
    return node.op == Op::Softmax || node.op == Op::Attention || at(node.output()).reaches_softmax;
  }

  void count_blind_uses(const Node& node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value input = node.inputs[i];
      if (is_blind_to(node, i)) {
        ++at(input).blind_uses;
        at(input).reaches_softmax |= feeds_softmax(node);
      } else if (node.op == Op::Sizes || node.op == Op::Shape) {
        ++at(input).blind_uses;
      }
    }
  }

  void find_uses(const Node& node) {
    int summed = 0;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!is_blind_to(node, i)) continue;
      const Value input = node.inputs[i];
      const Facts& facts = at(input);
      const bool is_added_input =
          facts.is_input && feeds_softmax(node) && (node.op == Op::Add || node.op == Op::Attention);
      const bool is_raised = input->producer != nullptr && is_blind_throughout(*input->producer);
      int count = facts.summed;
      if (is_added_input || (facts.is_mask && !is_raised)) {
        uses[&node].push_back({i, facts.may_be_infinite || is_added_input});
        count = 1;
      }
      summed = node.op == Op::Add ? summed + count : std::max(summed, count);
    }
    if (!is_blind_throughout(node)) return;
    most_summed = std::max(most_summed, summed);
    for (const Value output : node.outputs) at(output).summed = summed;
  }

  void describe_constant(const Tensor& tensor, Facts& facts) {
    if (tensor.numel() > 1024 && !tensor.elements().is_computed() && !facts.reaches_softmax) return;
    const Lowest lowest = lowest_of(tensor);
    facts.is_mask = lowest.finite <= kMildestMask;
    facts.may_be_infinite = lowest.has_infinity;
  }

  // As in (1 - attention_mask) * -1e9.
  bool scales_flags(const Node& node) {
    const auto scales = [&](Value flags, Value factor) {
      return constant_number(factor).value_or(0) <=
             (at(flags).has_data ? kSurelyMask : kMildestMask);
    };
    return node.op == Op::Mul &&
           (scales(node.input(0), node.input(1)) || scales(node.input(1), node.input(0)));
  }

  void describe(const Node& node) {
    const auto any_operand = [&](bool Facts::*flag) {
      return std::ranges::any_of(node.inputs, [&](Value x) { return x && at(x).*flag; });
    };
    for (const Value output : node.outputs) {
      if (!is_float(output.dtype())) continue;
      Facts& facts = at(output);
      facts.has_data = any_operand(&Facts::has_data) || !node.regions.empty();
      if (node.op == Op::Constant) facts.has_data = output.constant()->numel() > 1;
      if (!is_float32(output)) continue;
      if (const Attribute* value = node.attributes.find("value");
          value != nullptr && (node.op == Op::Constant || node.op == Op::ConstantOfShape)) {
        describe_constant(value->as_tensor(), facts);
      } else if (carries_masks(node) || node.op == Op::Cast) {
        facts.is_mask = any_operand(&Facts::is_mask);
        facts.may_be_infinite = any_operand(&Facts::may_be_infinite);
        facts.is_input = node.op != Op::Add && at(node.input(0)).is_input;
      } else {
        facts.is_mask = scales_flags(node);
      }
    }
  }

  const Strings& kept_;
  std::vector<Facts> facts_;
};

// -infinity stays, since Attention gives it a meaning of its own.
Value raised(Value mask, double floor, bool may_be_infinite) {
  if (const Tensor* tensor = mask.constant()) {
    Floats numbers = tensor->floats();
    for (double& number : numbers) {
      if (std::isfinite(number)) number = std::max(number, floor);
    }
    return mask.builder().constant(Tensor::from_floats(DType::F32, tensor->shape(), numbers),
                                   mask->name);
  }
  const Value finite = maximum(mask, floor);
  if (!may_be_infinite) return finite;
  return where(less(mask, -highest_float(DType::F32)), -kInfinity, finite);
}

}  // namespace

ValueSet raise_masks(const PrecisionJob& job, DType half) {
  const MaskFinder finder(job, !job.options.keep_io_types);
  if (finder.uses.empty()) return {};
  // The rest of the range is left for the scores.
  const double floor = round_to(half, -0.75 * highest_float(half) / finder.most_summed);
  ValueSet masks;
  Builder builder(job.graph, job.diagnostics);
  builder.rewrite([&](Node& node) {
    if (const auto found = finder.uses.find(&node); found != finder.uses.end()) {
      for (const auto [operand, may_be_infinite] : found->second) {
        Value& mask = node.inputs[operand];
        mask = raised(mask, floor, may_be_infinite);
        masks.insert(mask.get());
      }
    }
    return std::optional<Values>();
  });
  return masks;
}

}  // namespace opcast
