#include "optimise/optimise.h"

#include <optional>

#include "builder/builder.h"
#include "optimise/match.h"
#include "optimise/rewrites.h"

namespace opcast {
namespace {

// A rewrite leaves use counts too high until its pass ends, which can hide the next one.
constexpr int kMostPasses = 6;
// Of rewrites that the nodes built by other rewrites set off.
constexpr int kDeepestNesting = 24;

Value rewrite_layout(const Node& node, const Survey& survey) {
  if (const Value hoisted = hoist_layout_above_select(node, survey)) return hoisted;
  if (const Value shorter = shorten_layout_chain(node)) return shorter;
  return node.op == Op::Transpose ? join_transposes_across_rows(node) : unflatten_gemm(node);
}

Value recognise_fused_op(const Node& node) {
  if (node.op == Op::MatMul) return recognise_attention(node);
  if (node.op == Op::Add) return recognise_rotary_embedding(node);
  if (node.op != Op::Mul && node.op != Op::Div) return {};
  if (const Value norm = recognise_norm(node)) return norm;
  return recognise_gelu(node);
}

Value rewrite_by_op(const Node& node, const Survey& survey) {
  switch (node.op) {
    case Op::Slice:
      return simplify_slice(node, survey);
    case Op::Concat:
      return simplify_concat(node);
    case Op::Gather:
      return simplify_gather(node);
    case Op::GatherND:
      return simplify_gather_nd(node);
    case Op::GreaterOrEqual:
    case Op::Less:
      return compare_positions(node);
    case Op::Expand:
      return postpone_expand(node);
    case Op::Cast:
      return simplify_cast(node);
    case Op::Not:
    case Op::Equal:
    case Op::Where:
      return simplify_logic(node);
    case Op::If:
      return choose_without_branching(node);
    case Op::Conv:
      return fold_padding_into_conv(node);
    case Op::Attention:
      return simplify_attention(node);
    case Op::BatchNormalization:
      return fold_batch_norm(node, survey);
    case Op::Add:
      if (const Value product = simplify_bias(node)) return product;
      return fold_factor_or_offset(node, survey);
    case Op::Sub:
    case Op::Mul:
    case Op::Div:
      return fold_factor_or_offset(node, survey);
    default:
      return is_layout(node.op) ? rewrite_layout(node, survey) : Value();
  }
}

class Pass {
 public:
  Pass(Graph& graph, const OptimiseOptions& options, Diagnostics& diagnostics)
      : options_(options), survey_(graph), builder_(graph, diagnostics) {}

  // Whether a rewrite applied.
  bool run() {
    builder_.rewrite([this](const Node& node) { return offer(node); });
    return changed_;
  }

 private:
  std::optional<Values> offer(const Node& node) {
    if (node.outputs.size() != 1 || nesting_ == kDeepestNesting) return std::nullopt;
    const OriginPtr origin = builder_.origin();
    Value better;
    ++nesting_;
    try {
      better = rewrite(node);
    } catch (const Declined&) {
      better = {};  // The new form needs a size that nothing provides.
    }
    --nesting_;
    builder_.set_origin(origin);
    if (!better || better == node.output()) return std::nullopt;
    changed_ = true;
    return Values{better};
  }

  Value rewrite(const Node& node) const {
    if (options_.recognise_fused_ops) {
      if (const Value fused = recognise_fused_op(node)) return fused;
    }
    if (const Value better = rewrite_by_op(node, survey_)) return better;
    return has_trait(node.op, kElementwise) ? postpone_expand(node) : Value();
  }

  const OptimiseOptions& options_;
  Survey survey_;
  Builder builder_;
  int nesting_ = 0;
  bool changed_ = false;
};

}  // namespace

void optimise(Graph& graph, const OptimiseOptions& options, Diagnostics& diagnostics) {
  remove_dead_nodes(graph);
  for (int pass = 0; pass < kMostPasses; ++pass) {
    if (!Pass(graph, options, diagnostics).run()) break;
  }
}

}  // namespace opcast
