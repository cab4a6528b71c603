// --precision: chooses a float type for each node.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "builder/ops.h"
#include "formulas/fits_half.h"
#include "legalise/legality.h"
#include "legalise/ranges.h"
#include "precision/kept_modules.h"
#include "precision/magnitudes.h"
#include "precision/min_cut.h"
#include "precision/precision.h"
#include "precision/retype.h"
#include "tensor/elements.h"

namespace opcast {
namespace {

// A smaller constant is not worth a Cast node.
constexpr int64_t kFewestElementsOfWeight = 4096;
// A mean of more terms may be summed in the half type, and stall.
constexpr int64_t kLongestNarrowMean = 256;

bool is_weight(Value x) {
  return x && x.constant() != nullptr && x.constant()->numel() >= kFewestElementsOfWeight;
}

bool is_layer(const Node& node) {
  switch (node.op) {
    case Op::MatMul:
    case Op::Gemm:
    case Op::Einsum:
    case Op::Conv:
    case Op::ConvTranspose:
    case Op::Attention:
    case Op::RNN:
    case Op::GRU:
    case Op::LSTM:
      return true;
    default:
      return node.op == Op::Gather && is_weight(node.input(0));
  }
}

// Whether the op sums, iterates or exponentiates in a way that ONNX leaves to the type.
bool is_unsafe_in_half(const Node& node) {
  switch (node.op) {
    case Op::InstanceNormalization:
    case Op::GroupNormalization:
    case Op::LRN:
    case Op::LpPool:
    case Op::Softplus:
    case Op::ReduceLogSumExp:
    case Op::Multinomial:
    case Op::RandomUniformLike:
    case Op::Loop:
      return true;
    case Op::ScatterElements:
    case Op::ScatterND:
      return node.attributes.string_or("reduction", "none") != "none";
    case Op::ReduceMean:
      return !known_le(reduced_size(node), kLongestNarrowMean);
    case Op::GlobalAveragePool: {
      const Dims& shape = node.input(0).shape();
      return !known_le(product(Dims(shape.begin() + 2, shape.end())), kLongestNarrowMean);
    }
    default:
      return false;
  }
}

// The legaliser spells these out in the half type, once they are marked.
bool decomposes_in_half(const Node& node) {
  return node.op == Op::Attention || node.op == Op::Gelu || node.op == Op::RotaryEmbedding ||
         node.op == Op::Einsum || node.op == Op::HardSwish;
}

void fold_casts(const PrecisionJob& job) {
  Builder builder(job.graph, job.diagnostics);
  builder.rewrite({});
}

class Narrower {
 public:
  Narrower(const PrecisionJob& job, DType half)
      : job_(job), half_(half), legality_(job.target, job.opset, job.diagnostics.strict) {}

  void run() {
    require_half_type();
    const ValueSet masks = raise_masks(job_, half_);
    weights_ = scan_constants(job_.graph, half_);
    needs_ = find_wide_values(job_, half_, weights_, masks);
    find_wide_weights();
    place_nodes();
    mark_decomposed_nodes();
    const Values weights = choose_weights();
    retype(job_.graph,
           {.from = {DType::F32},
            .of_node = [&](const Node& node) { return dtype_if(is_narrow(node)); },
            .of_port = [&](Value x) { return dtype_if(side_of_port(x) == Side::Narrow); }});
    for (const Value weight : weights) {
      if (!widened_weights_.contains(storage_keys_.at(weight.get()))) continue;
      weight->producer->attributes.set("value", sealed(*weight.constant()));
    }
    fold_casts(job_);
  }

 private:
  static constexpr size_t kWideItem = 0;
  static constexpr size_t kNarrowItem = 1;

  static bool is_float32(Value x) {
    return x && x.dtype() == DType::F32 && x.type().kind == Type::Kind::Tensor;
  }
  std::optional<DType> dtype_if(bool is_narrow) const {
    return is_narrow ? std::optional(half_) : std::nullopt;
  }
  bool is_narrow(const Node& node) const { return sides_[items_.at(&node)] == Side::Narrow; }
  bool is_wide(Value x) const { return x && needs_.of_value[x->id] != Need::None; }

  void require_half_type() const {
    if (legality_.can_cast(DType::F32, half_)) return;
    const DType other = half_ == DType::F16 ? DType::BF16 : DType::F16;
    decline(cat("the target ", job_.target.name, " has no ", half_, " at opset ", job_.opset),
            legality_.can_cast(DType::F32, other) ? cat("use --precision ", other)
                                                  : "use --quantize int8-weights");
  }

  // If one view of a weight stays in float32, narrowing another would only store it again.
  void find_wide_weights() {
    std::unordered_set<size_t> wide;
    for_each_node(job_.graph.body, [&](const Node& node) {
      const bool keeps = has_fixed_types(node) || is_kept(node, job_.options.kept_modules);
      for (const Value x : node.inputs) {
        if (!is_float32(x) || !is_weight(x)) continue;
        const size_t key = storage_keys_[x.get()] = storage_key(*x.constant());
        if (keeps || is_wide(x)) wide.insert(key);
      }
    });
    for (const auto& [weight, key] : storage_keys_) {
      if (wide.contains(key) && needs_.of_value[weight->id] == Need::None) {
        needs_.of_value[weight->id] = Need::Estimated;
      }
    }
  }

  bool has_half_kernel(const Node& node) const {
    if (node.op == Op::Cast || node.op == Op::If) return true;
    // The legaliser would round after each tap, to match a model that is in the half type itself.
    if (node.op == Op::ConvTranspose &&
        legality_.has_defect(node.op, half_, Target::Defect::Unrounded)) {
      return false;
    }
    return legality_.has(node.op, half_) ||
           (!legality_.has(node.op, DType::F32) && legality_.has(Op::Add, half_) &&
            (decomposes_in_half(node) || has_trait(node.op, kCopies)));
  }

  Side side_of(const Node& node) {
    const auto is_wide = [&](Value x) { return this->is_wide(x); };
    bool has_wide_operand = false;
    for (size_t i = 0; i < node.inputs.size() && !takes_any_float(node); ++i) {
      has_wide_operand |= is_wide(node.inputs[i]) && !takes_only_float32(node, i);
    }
    const auto has_wide_result = [&](const Region& region) {
      return std::ranges::any_of(region.results, is_wide);
    };
    if (has_wide_operand || std::ranges::any_of(node.outputs, is_wide) ||
        std::ranges::any_of(node.regions, has_wide_result) || has_fixed_types(node) ||
        needs_.wide_inside.contains(node.output().get()) || is_unsafe_in_half(node) ||
        is_kept(node, job_.options.kept_modules)) {
      return Side::Wide;
    }
    if (has_half_kernel(node)) return is_layer(node) ? Side::Narrow : Side::Free;
    if (node.op == Op::MatMul || node.op == Op::Gemm || node.op == Op::Conv) {
      if (is_float32(node.output())) op_without_kernel_ = node.op;
    }
    return Side::Wide;
  }

  Side side_of_port(Value x) const {
    return job_.options.keep_io_types || needs_.of_value[x->id] == Need::Certain ? Side::Wide
                                                                                 : Side::Narrow;
  }

  void place_nodes() {
    sides_ = {Side::Wide, Side::Narrow};
    std::vector<std::vector<size_t>> groups(job_.graph.value_count());
    const auto join = [&](Value x, size_t item) {
      // A constant's cast is folded, or is run once.
      if (is_float32(x) && x.constant() == nullptr) groups[x->id].push_back(item);
    };
    for_each_node(job_.graph.body, [&](const Node& node) {
      const size_t item = items_[&node] = sides_.size();
      sides_.push_back(node.op == Op::Constant ? Side::Wide : side_of(node));
      for (size_t i = 0; i < node.inputs.size() && !takes_any_float(node); ++i) {
        join(node.inputs[i], takes_only_float32(node, i) ? kWideItem : item);
      }
      for (const Value x : node.outputs) join(x, item);
      for (const Region& region : node.regions) {
        for (const Value x : region.parameters) join(x, item);
        for (const Value x : region.results) join(x, item);
      }
    });
    const auto join_port = [&](Value x, const std::string& name) {
      const bool is_narrow = side_of_port(x) == Side::Narrow;
      join(x, is_narrow ? kNarrowItem : kWideItem);
      if (is_narrow || job_.options.keep_io_types) return;
      job_.diagnostics.note(NoteKind::Overflow,
                            cat("'", name, "' stays float32, since its values do not fit ", half_));
    };
    const Region& body = job_.graph.body;
    for (const Value input : body.parameters) join_port(input, input->name);
    for (size_t i = 0; i < body.results.size(); ++i) {
      join_port(body.results[i], job_.graph.output_names[i]);
    }
    std::erase_if(groups, [](const auto& group) { return group.size() < 2; });
    cut_fewest_groups(sides_, groups);
    if (!op_without_kernel_) return;
    job_.diagnostics.note(
        NoteKind::Precision,
        cat("the target ", job_.target.name, " has no ", half_, " ", *op_without_kernel_,
            ", so its weights are stored in ", half_, " and it computes in float32"));
  }

  void mark_decomposed_nodes() {
    for_each_node(job_.graph.body, [&](const Node& node) {
      if (!decomposes_in_half(node) || !is_narrow(node) || legality_.has(node.op, half_)) return;
      node.output()->producer->attributes.set(kFitsHalf, 1);
    });
  }

  // A weight that fits is stored narrow even for a node that computes in float32.
  Values choose_weights() {
    Values chosen;
    std::unordered_set<size_t> counted;
    for_each_node(job_.graph.body, [&](const Node& node) {
      for (const Value x : node.inputs) {
        if (!is_float32(x) || x.constant() == nullptr || is_wide(x)) continue;
        if (!is_weight(x) && !is_narrow(node)) continue;
        if (is_weight(x) && !is_narrow(node)) widened_weights_.insert(storage_keys_.at(x.get()));
        if (is_weight(x) &&
            std::exchange(sides_[items_.at(x->producer)], Side::Narrow) == Side::Wide) {
          chosen.push_back(x);
        }
        if (x->name.empty() || !counted.insert(x->id).second) continue;
        const WeightFacts& facts = weights_.at(x.get());
        WeightError& error = *job_.errors.emplace_back(std::make_shared<WeightError>());
        error.name = x->name;
        error.squared_error = facts.squared_error;
        error.squared_norm = facts.squared_norm;
      }
    });
    return chosen;
  }

  const PrecisionJob& job_;
  DType half_;
  Legality legality_;
  FactsByValue weights_;
  Needs needs_;
  std::unordered_map<const ValueInfo*, size_t> storage_keys_;
  std::unordered_set<size_t> widened_weights_;  // by storage key
  std::unordered_map<const Node*, size_t> items_;
  std::vector<Side> sides_;
  std::optional<Op> op_without_kernel_;
};

}  // namespace

void widen_floats(const PrecisionJob& job) {
  const PrecisionOptions& options = job.options;
  if (!options.is_part_of_model) check_patterns_match(job.graph, options.kept_modules);
  if (!options.floats) return;
  const DTypeSet halves = DTypeSet{DType::F16, DType::BF16} - DTypeSet{*options.floats};
  bool has_halves = false;
  const auto look_at = [&](Value x) { has_halves |= halves.has(x.dtype()); };
  std::ranges::for_each(job.graph.body.parameters, look_at);
  for_each_node(job.graph.body,
                [&](const Node& node) { std::ranges::for_each(node.outputs, look_at); });
  if (!has_halves) return;
  const auto float32_unless = [](bool stays) {
    return stays ? std::nullopt : std::optional(DType::F32);
  };
  retype(job.graph,
         {.from = halves,
          .of_node =
              [&](const Node& node) { return float32_unless(is_kept(node, options.kept_modules)); },
          .of_port = [&](Value) { return float32_unless(options.keep_io_types); }});
  fold_casts(job);
}

void halve_floats(const PrecisionJob& job) {
  if (job.options.floats && is_half(*job.options.floats)) Narrower(job, *job.options.floats).run();
}

}  // namespace opcast
