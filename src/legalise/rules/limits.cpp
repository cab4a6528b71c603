// Ways around the calls that a profile tells the legaliser to avoid.
#include <algorithm>

#include "legalise/half_constants.h"
#include "legalise/legality.h"
#include "legalise/plain_axes.h"
#include "legalise/positions.h"

namespace opcast {
namespace {

bool condition_mentions(const Rejected& at, std::initializer_list<const char*> words) {
  if (at.cause != Cause::Form) return false;
  const Condition* condition = at.legality.avoided(at.node).condition;
  return condition != nullptr &&
         std::ranges::any_of(words, [&](const char* word) { return condition->mentions(word); });
}

bool has_excluded_rank(const Rejected& at) {
  const auto& ops = at.legality.target().ops;
  const auto limits = ops.find(at.node.op);
  return limits != ops.end() && !limits->second.ranks.empty() &&
         std::ranges::count(limits->second.ranks, at.input(0).rank()) == 0;
}

Values with_other_axes(const Rejected& at) {
  const bool may_help = condition_mentions(at, {"rank", "keepdims", "input1.size"}) ||
                        (at.cause == Cause::Form && has_excluded_rank(at));
  return may_help ? on_plain_axes(at.b, at.node) : Values();
}

Values with_whole_operands(const Rejected& at) {
  if (!has_trait(at.node.op, kElementwise) || !condition_mentions(at, {"broadcast", "rank"}))
    return {};
  Values inputs = at.node.inputs;
  for (Value& x : inputs) x = expand(x, at.type().shape);
  return at.again(inputs, at.attributes());
}

Values top_k_on_last_axis(const Rejected& at) {
  if (!condition_mentions(at, {"inner"})) return {};
  const int64_t axis = at.attributes().int_or("axis", -1);
  Attributes attributes = at.attributes();
  attributes.set("axis", at.input(0).rank() - 1);
  const Values top =
      at.b.emit_all(Op::TopK, {swap_axes(at.input(0), axis, -1), at.input(1)}, attributes);
  return {swap_axes(top[0], axis, -1), swap_axes(top[1], axis, -1)};
}

// What is left of `places` without those at `taken`, in order. Both are matrices.
Value without(Value places, Value taken) {
  const Dim left = places.dim(1) - taken.dim(1);
  const Value ones = full(places.builder(), places.shape(), 1, DType::F32);
  const Value stays =
      scatter_elements(ones, taken, full(places.builder(), taken.shape(), 0, DType::F32), 1);
  // Those that go are all written to the first place, which is then cut off.
  const Value targets = cast(cumsum(stays, 1) * stays, DType::I64);
  return narrow(scatter_elements(places, targets, places, 1), 1, 1, left);
}

// Takes as many as the kernel can, and then does the same with the rest.
Values top_k_in_rounds(const Rejected& at) {
  constexpr int64_t kMostRounds = 64;
  const Condition* condition =
      at.cause == Cause::Form ? at.legality.avoided(at.node).condition : nullptr;
  const int64_t most = condition != nullptr ? condition->limit_on("value").value_or(0) : 0;
  const int64_t axis = at.attributes().int_or("axis", -1);
  const Dim& count = at.node.output().dim(axis);
  if (most < 1 || !count.is_static() || count.value() > most * kMostRounds) return {};
  const Value x = swap_axes(at.input(0), axis, -1);
  const Value rows = reshape(x, {product({x.shape().begin(), x.shape().end() - 1}), x.dim(-1)});
  Value places = expand(iota(at.b, x.dim(-1)), rows.shape());
  Values picks;
  for (int64_t left = count.value(); left > 0; left -= most) {
    const Value rest = picks.empty() ? rows : gather_elements(rows, places, 1);
    const Value best =
        top_k(rest, std::min(left, most), 1, at.attributes().int_or("largest", 1) != 0).second;
    picks.push_back(gather_elements(places, best, 1));
    if (left > most) places = without(places, best);
  }
  Dims shape = x.shape();
  shape.back() = count;
  const Value order = swap_axes(reshape(concat(picks, 1), shape), axis, -1);
  return {gather_elements(at.input(0), order, axis), order};
}

Values keep_with_note(const Rejected& at, const std::string& consequence) {
  const Condition* condition = at.legality.avoided(at.node).condition;
  if (condition == nullptr) return {};
  at.b.note(NoteKind::Overflow, cat(at.node.op, " on the target ", at.legality.target().name, " ",
                                    consequence, " where ", condition->text()));
  Attributes attributes = at.attributes();
  attributes.set(kAccepted, 1);
  return at.again(at.node.inputs, attributes);
}

Values assume_small_sizes(const Rejected& at) {
  return at.cause == Cause::Size ? keep_with_note(at, "fails at run time") : Values();
}

// The exact way is a loop over every box, which is too slow to be what a detector wants.
Values assume_few_boxes_matter(const Rejected& at) {
  if (at.b.strict() || (at.cause != Cause::Size && !condition_mentions(at, {"dim1"}))) return {};
  return keep_with_note(at, "looks only at the boxes with the best scores");
}

Values within_reach(const Rejected& at) {
  const std::optional<Reach> reach = float16_reach(at.node.op);
  if (at.cause != Cause::Magnitude || !reach) return {};
  Value x = at.input(0);
  if (reach->low) x = maximum(x, *reach->low);
  if (reach->high) x = minimum(x, *reach->high);
  return at.again({x}, {{kGuarded, 1}});
}

// A kernel that gives zeros for a row of -infinity gives NaN, as it should, once they are divided.
Values divided_by_its_sum(const Rejected& at) {
  if (at.opset < 13 || !condition_mentions(at, {"masked"})) return {};
  Attributes attributes = at.attributes();
  attributes.set(kAccepted, 1);
  const Value shares = at.again(at.node.inputs, attributes)[0];
  return {shares / reduce_sum(shares, {attributes.int_or("axis", -1)}, true)};
}

Values with_initial_state(const Rejected& at) {
  constexpr size_t kState = 5;
  if (!condition_mentions(at, {"inputs"}) || at.input(kState)) return {};
  const Dims shape = {at.input(1).dim(0), at.input(0).dim(1), at.input(2).dim(2)};
  Values inputs = at.node.inputs;
  inputs.resize(kState);
  inputs.push_back(full(at.b, shape, 0, at.input(0).dtype()));
  return at.again(inputs, at.attributes());
}

// Hides from the target's optimiser where an operand comes from.
Values behind_a_fence(const Rejected& at) {
  if (at.cause != Cause::Neighbour) return {};
  Values inputs = at.node.inputs;
  for (const size_t index :
       at.legality.avoided(at.node).condition->watched_operands(inputs.size())) {
    const Value x = inputs[index];
    if (!x || x.constant() != nullptr) continue;
    inputs[index] = fenced(x);
  }
  return at.again(inputs, at.attributes());
}

}  // namespace

void add_limits_rewrites(LegalRewrites& rewrites) {
  rewrites.add_for_every_op(Tier::Respell, behind_a_fence);
  rewrites.add_for_every_op(Tier::Respell, with_other_axes);
  rewrites.add_for_every_op(Tier::Respell, with_whole_operands);
  rewrites.add_for_every_op(Tier::Respell, within_reach);
  rewrites.add({Op::RNN, Op::GRU}, Tier::Respell, with_initial_state);
  rewrites.add(Op::Softmax, Tier::Respell, divided_by_its_sum);
  rewrites.add(Op::TopK, Tier::Respell, top_k_on_last_axis);
  rewrites.add(Op::TopK, Tier::Decompose, top_k_in_rounds);
  rewrites.add(Op::NonMaxSuppression, Tier::Respell, assume_few_boxes_matter);
  rewrites.add_for_every_op(Tier::Approximate, assume_small_sizes);
}

}  // namespace opcast
