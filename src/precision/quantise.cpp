// --quantize: checks that the target can run the mode, and chooses each weight's bits and blocks.
#include <algorithm>
#include <cmath>
#include <deque>
#include <unordered_map>

#include "precision/modes.h"
#include "tensor/elements.h"

namespace opcast {
namespace {

using Kind = Layer::Kind;
using enum QuantiseMode;

// Below this, the scales and the nodes take more room than is saved.
constexpr int64_t kFewestElementsToStore = 256;

bool can_run(QuantiseMode mode, const Abilities& target, bool by_block) {
  switch (mode) {
    case Int4Weights:
      return target.matmul_4bit || target.dequantises(DType::I4, true);
    case Int8Dynamic:
      return target.quantises_dynamically();
    case Int8Static:
      return target.quantises_statically();
    default:
      return target.scales_apart(by_block) || target.dequantises(DType::I8, by_block);
  }
}

void require_mode(const PrecisionJob& job, const Abilities& target) {
  const QuantiseMode mode = job.options.mode;
  const bool by_block = job.options.block_size.has_value();
  if (can_run(mode, target, by_block)) return;
  Strings ways;
  for (const QuantiseMode other : {Int8Weights, Int4Weights, Int8Dynamic, Int8Static}) {
    if (!can_run(other, target, false)) continue;
    ways.push_back(cat("--quantize ", other, other == mode ? " without --block-size" : ""));
  }
  if (target.legality.can_cast(DType::F32, DType::F16)) ways.emplace_back("--precision float16");
  decline(cat("the target ", job.target.name, " cannot run ", mode, by_block ? " in blocks" : "",
              " at opset ", job.opset),
          ways.empty() ? "leave the model in floats" : "use " + join(ways, ", or "));
}

// The largest size, up to `usual`, that does not waste much on filling up the last block.
int64_t default_block_size(int64_t columns, int64_t usual) {
  int64_t size = usual;
  while (size > 16 && (size - columns % size) % size * 16 > columns) size /= 2;
  return size;
}

// float16 scales halve their share of the file, but suit only weights of an ordinary size.
bool suits_half_scales(const Tensor& matrix) {
  const Tensor in_order = is_transposed(matrix) ? matrix.permuted({1, 0}) : matrix;
  // floats() would read the whole weight, for its checksum, and the writer does that anyway.
  std::vector<float> first(static_cast<size_t>(std::min<int64_t>(matrix.numel(), 2048)));
  in_order.cast(DType::F32).read(0, std::ssize(first), reinterpret_cast<std::byte*>(first.data()));
  float peak = 0;
  for (const float x : first) peak = std::max(peak, std::abs(x));
  return peak == 0 || (peak > 0x1p-9 && peak < 0x1p9);
}

int bits_for(const PrecisionJob& job, const Abilities& target, const Weight& weight) {
  if (job.options.mode != Int4Weights || weight.has(Kind::Convolution) || weight.has(Kind::Other)) {
    return 8;
  }
  // A tied embedding makes the logits, where no later layer averages its error out. It costs a
  // language model about as much as all the other weights together.
  const bool stays_fast = target.matmul_8bit || !target.matmul_4bit;
  return weight.is_tied_embedding() && stays_fast ? 8 : 4;
}

Layout layout_for(const PrecisionJob& job, const Abilities& target, const Weight& weight,
                  int bits) {
  const bool is_weight_mode = job.options.mode == Int4Weights || job.options.mode == Int8Weights;
  if (!is_weight_mode) return Layout::Plain;
  const bool packs = weight.has(Kind::Product)
                         ? target.has_fused_product(bits)
                         : weight.has(Kind::Table) && (bits == 4 || job.options.block_size) &&
                               target.legality.can_cast(DType::U8, DType::F32);
  return packs ? Layout::Packed : Layout::Plain;
}

void rewrite_layers(const PrecisionJob& job, const Abilities& target,
                    const std::vector<Weight>& weights, const ChannelSurvey& survey) {
  struct Use {
    const Layer& layer;
    const StoredWeight& stored;
    bool is_dynamic;
  };
  std::deque<StoredWeight> stored;
  std::unordered_map<const Node*, std::vector<Use>> uses;
  for (const Weight& weight : weights) {
    const bool is_dynamic = job.options.mode == Int8Dynamic && weight.has(Kind::Product);
    if (is_dynamic) {
      Rounding rounding = {.grid = kGridOfIntegerLayer};
      rounding.factors = survey.evening_factors(weight);
      stored.push_back(store(job, weight, std::move(rounding), Layout::Plain));
    } else {
      stored.push_back(store_weight_only(job, target, weight, survey));
    }
    for (const Layer& layer : weight.layers) {
      uses[layer.node].push_back({layer, stored.back(), is_dynamic && layer.kind == Kind::Product});
    }
  }
  Builder builder(job.graph, job.diagnostics);
  builder.rewrite([&](Node& node) -> std::optional<Values> {
    const auto found = uses.find(&node);
    if (found == uses.end()) return std::nullopt;
    for (const Use& use : found->second) {
      if (use.is_dynamic) return Values{dynamic_product(node, use.stored)};
      if (auto results = with_stored_weight(node, use.layer, use.stored, target)) return results;
    }
    return std::nullopt;
  });
}

bool is_quantised_already(const Graph& graph) {
  bool found = false;
  for_each_node(graph.body, [&](const Node& node) {
    if (node.op != Op::Constant || node.output().rank() < 2) return;
    const DType dtype = node.output().dtype();
    found |= byte_size(dtype) == 1 && dtype != DType::Bool;
  });
  return found;
}

}  // namespace

StoredWeight store_weight_only(const PrecisionJob& job, const Abilities& target,
                               const Weight& weight, const ChannelSurvey& survey) {
  const int bits = bits_for(job, target, weight);
  const Layout layout = layout_for(job, target, weight, bits);
  const bool is_matrix = weight.has(Kind::Product) || weight.has(Kind::Table);
  Rounding rounding;
  if (bits == 4) {
    const bool has_zero_point =
        layout == Layout::Packed || (!target.symmetric && target.dequantises(DType::U4, true));
    rounding.grid = has_zero_point ? Grid{0, 15, true} : Grid{-8, 7};
    rounding.importance = survey.importance(weight);
  }
  if (bits == 4 || layout == Layout::Packed || (is_matrix && job.options.mode == Int8Weights)) {
    const bool needs_blocks = bits == 4 || layout == Layout::Packed;
    // MatMulNBits rounds its input by the same blocks, and one loud channel coarsens its whole
    // block. That error would outweigh the one of 8-bit weights.
    const int64_t largest = job.options.mode == Int8Weights ? 32 : bits == 4 ? 64 : 128;
    const int64_t usual = default_block_size(weight.matrix.shape()[1], largest);
    rounding.block_size = job.options.block_size.value_or(needs_blocks ? usual : 0);
  }
  const DType dtype = weight.layers.front().node->output().dtype();
  const bool takes_half_scales = layout == Layout::Packed
                                     ? target.folded_casts || dtype == DType::F16
                                     : target.scale_dtype_for(dtype) == DType::F16;
  if (takes_half_scales && suits_half_scales(weight.matrix)) rounding.grid.scale_dtype = DType::F16;
  return store(job, weight, std::move(rounding), layout);
}

void quantise(const PrecisionJob& job) {
  const PrecisionOptions& options = job.options;
  if (options.mode == None) return;
  const Abilities target(job);
  require_mode(job, target);
  const bool is_static = options.mode == Int8Static;
  const std::vector<Weight> weights =
      find_weights(job.graph, {.kept_modules = options.kept_modules,
                               .fewest_elements = is_static ? 1 : kFewestElementsToStore,
                               .channels_last = is_static});
  if (weights.empty() && options.kept_modules.empty() && !options.is_part_of_model &&
      !is_quantised_already(job.graph)) {
    job.diagnostics.note(NoteKind::Precision,
                         cat(options.mode,
                             " changes nothing, since no layer has a weight worth "
                             "quantising"));
  }
  const ChannelSurvey survey(job, weights);
  if (is_static) return quantise_statically(job, target, weights, survey);
  rewrite_layers(job, target, weights, survey);
}

}  // namespace opcast
