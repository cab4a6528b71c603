#include "frontends/live/recording.h"

#include <algorithm>
#include <set>
#include <utility>

namespace opcast::live {
namespace {

// Only such a size means the same each time that the tape is played.
bool follows_from_inputs(const Dim& size) {
  return std::ranges::none_of(size.symbols(), is_anonymous);
}

// Adds what `size` is at each value of its symbols. False if those are too many to try.
bool collect_values(const Dim& size, std::set<int64_t>& values, int64_t tries) {
  if (size.is_static()) {
    values.insert(size.value());
    return true;
  }
  const Dim symbol = size.symbols().front();
  const Interval range = symbol.range();
  if (range.low < 0 || range.high - range.low >= tries) return false;
  for (int64_t value = range.low; value <= range.high; ++value) {
    const Dim rest =
        substitute(size, [&](const Dim& each) { return each == symbol ? value : each; });
    if (!collect_values(rest, values, tries / (range.high - range.low + 1))) return false;
  }
  return true;
}

}  // namespace

Recording::Recording(DType default_dtype)
    : builder_(graph_, diagnostics_), lowering_(builder_, options_), player_(lowering_, *tape_) {
  tape_->default_dtype = default_dtype;
}

Use Recording::add_input(Input input) {
  tape_->inputs.push_back(std::move(input));
  return record({.kind = Step::Kind::Input});
}

Use Recording::add_weight(Weight weight, bool is_known) {
  const Tensor& data = tape_->weights.emplace_back(std::move(weight)).data;
  weights_.push_back(is_known ? lowering_.add_weight("", data)
                              : builder_.input("", {data.dtype(), to_dims(data.shape())}));
  player_.add_weight(weights_.back());
  return {.kind = Use::Kind::Weight, .index = weights_.size() - 1};
}

const Schema& Recording::adopt(Schema schema) {
  return tape_->schemas.emplace_back(std::move(schema));
}

Use Recording::refer_to(const Arg& result, size_t& slot) {
  if (result.is_list()) {
    Use list = {.kind = Use::Kind::List};
    for (const Arg& item : result.items()) list.items.push_back(refer_to(item, slot));
    return list;
  }
  const size_t own = slot++;
  if (result.is_none() || result.is_constant_number()) return {.literal = result};
  return {.kind = Use::Kind::Slot, .index = own};
}

Use Recording::record(Step step) {
  size_t slot = player_.slots().size();
  const Arg result = player_.play(step);
  tape_->body.steps.push_back(std::move(step));
  return refer_to(result, slot);
}

Uses Recording::shape_of(const Use& tensor) {
  const Dims shape = lowering_.memory().type_of(player_.evaluate(tensor).handle()).shape;
  Uses sizes;
  for (const Dim& size : shape) {
    if (size.is_static()) {
      sizes.push_back({.literal = size});
    } else if (const std::optional<size_t> slot = player_.slot_of(size)) {
      sizes.push_back({.kind = Use::Kind::Slot, .index = *slot});
    } else {
      const Use axis = {.literal = static_cast<int64_t>(sizes.size())};
      sizes.push_back(record({.kind = Step::Kind::Size, .operands = {tensor, axis}}));
    }
  }
  return sizes;
}

std::optional<Uses> Recording::strides_of(const Use& tensor) {
  const TensorId handle = player_.evaluate(tensor).handle();
  const Memory& memory = lowering_.memory();
  const std::optional<Dims> strides = memory.layout(handle).strides(memory.type_of(handle).shape);
  if (!strides || !std::ranges::all_of(*strides, follows_from_inputs)) return std::nullopt;
  Uses uses;
  for (const Dim& stride : *strides) uses.push_back({.literal = stride});
  return uses;
}

std::optional<Use> Recording::gaps_of(const Use& tensor, const Ints& order) {
  const TensorId handle = player_.evaluate(tensor).handle();
  const Memory& memory = lowering_.memory();
  const Gaps gaps = gaps_in(memory.type_of(handle).shape, memory.layout(handle), order);
  if (!gaps || !follows_from_inputs(*gaps)) return std::nullopt;
  return Use{.literal = *gaps};
}

std::optional<int64_t> Recording::count_of_choices(const Use& tensor) {
  Value value = lowering_.memory().read(player_.evaluate(tensor).handle());
  for (const Node* node = value->producer; node != nullptr; node = value->producer) {
    const Op op = node->op;
    if (op == Op::ArgMax || op == Op::ArgMin || (op == Op::TopK && value == node->outputs[1])) {
      const Dim size = node->input(0).dim(node->attributes.int_or("axis", op == Op::TopK ? -1 : 0));
      return size.is_static() ? std::optional(size.value()) : std::nullopt;
    }
    const bool picks = op == Op::Gather || op == Op::Slice;
    if (!picks && op != Op::Reshape && op != Op::Squeeze && op != Op::Unsqueeze) break;
    value = node->input(0);
  }
  return std::nullopt;
}

std::optional<Ints> Recording::values_of(const Use& number, int64_t most) {
  constexpr int64_t kMostTries = 1024;
  const Dim size = player_.facts().refine(player_.evaluate(number).dim());
  std::set<int64_t> values;
  const Interval range = size.range();
  const bool is_bounded = range.low != Interval::kMin && range.high != Interval::kMax;
  try {
    if (is_bounded && collect_values(size, values, kMostTries) && std::ssize(values) <= most)
      return Ints(values.begin(), values.end());
  } catch (const Declined&) {
    values.clear();  // it divides by zero somewhere, which leaves its range
  }
  if (!is_bounded || range.high - most >= range.low) return std::nullopt;
  Ints all;
  for (int64_t value = range.low; value <= range.high; ++value) all.push_back(value);
  return all;
}

bool Recording::reads(const Use& tensor, const Uses& sources) {
  const auto value_of = [&](const Use& use) {
    return lowering_.memory().read(player_.evaluate(use).handle());
  };
  std::set<const ValueInfo*> wanted;
  for (const Use& source : sources) wanted.insert(value_of(source).get());
  std::set<const Node*> seen;
  for (Values pending = {value_of(tensor)}; !pending.empty();) {
    const Value value = pending.back();
    pending.pop_back();
    if (wanted.contains(value.get())) return true;
    const Node* node = value ? value->producer : nullptr;
    if (node == nullptr || node->op == Op::Sizes || !seen.insert(node).second) continue;
    pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
    for (const Region& region : node->regions)
      pending.insert(pending.end(), region.results.begin(), region.results.end());
  }
  return false;
}

Recording::Mark Recording::mark() const { return {tape_->body.steps.size(), player_.mark()}; }

void Recording::rewind(const Player::Mark& mark) {
  player_.rewind(mark);
  while (player_.weight_count() < weights_.size())
    player_.add_weight(weights_[player_.weight_count()]);
}

Block Recording::cut(const Mark& mark) {
  std::vector<Step>& steps = tape_->body.steps;
  const auto first = steps.begin() + static_cast<ptrdiff_t>(mark.steps);
  Block path = {.steps = {std::make_move_iterator(first), std::make_move_iterator(steps.end())}};
  steps.erase(first, steps.end());
  rewind(mark.player);
  return path;
}

std::shared_ptr<const Tape> Recording::finish(Uses outputs, std::vector<size_t> states) {
  tape_->body.results = std::move(outputs);
  tape_->states = std::move(states);
  return tape_;
}

}  // namespace opcast::live
