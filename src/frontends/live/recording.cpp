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

bool is_decision(const Step& step) {
  return step.kind == Step::Kind::Assume || step.kind == Step::Kind::Check;
}

// A constant that the model makes is another weight on each path, so those are not compared.
bool same_use(const Use& a, const Use& b) {
  return a.kind == b.kind && (a.kind != Use::Kind::Slot || a.index == b.index) &&
         (a.kind != Use::Kind::Literal || to_string(a.literal) == to_string(b.literal)) &&
         std::ranges::equal(a.items, b.items, same_use);
}

bool same_step(const Step& a, const Step& b) {
  return (a.kind == b.kind || (is_decision(a) && is_decision(b))) && a.schema == b.schema &&
         a.name == b.name && std::ranges::equal(a.operands, b.operands, same_use);
}

bool same_result(const Arg& a, const Arg& b) {
  if (a.kind() != b.kind()) return false;
  if (a.is(Arg::Kind::Int)) return a.dim() == b.dim();
  return a.is_constant_number() ? a.number() == b.number() : a.tensor() == b.tensor();
}

// Equal nodes are built once, so two sides that compute the same thing end in the same values.
bool agree(const Player::Outcome& a, const Player::Outcome& b, const Memory& memory,
           const Memory::Snapshot& start) {
  for (size_t i = 0; i < a.results.size(); ++i) {
    if (!same_result(a.results[i], b.results[i])) return false;
    if (!a.results[i].is_tensor() || a.bases[i] == b.bases[i]) continue;
    if (!memory.is_newer(a.bases[i], start) || !memory.is_newer(b.bases[i], start)) return false;
  }
  return a.written == b.written;
}

}  // namespace

Recording::Recording()
    : builder_(graph_, diagnostics_), lowering_(builder_, options_), player_(lowering_, *tape_) {}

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

bool part_only_at_decisions(const std::vector<Block>& paths) {
  for (size_t i = 0; i < paths.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      const std::vector<Step>& a = paths[i].steps;
      const std::vector<Step>& b = paths[j].steps;
      const auto [x, y] = std::ranges::mismatch(
          a, b, [](const Step& p, const Step& q) { return p.holds == q.holds && same_step(p, q); });
      if (x == a.end() || y == b.end() || !same_step(*x, *y)) return false;
    }
  }
  return true;
}

// Plays what the paths do from `position` on, and returns it as one block.
Block Recording::weave(const Paths& paths, size_t position) {
  Block block = {.results = paths.front()->results};
  for (const std::vector<Step>& steps = paths.front()->steps; position < steps.size(); ++position) {
    const auto differs = [&](const Block* path) {
      return path->steps.at(position).holds != steps[position].holds;
    };
    if (std::ranges::any_of(paths, differs)) {
      Block rest = fork(paths, position);
      std::ranges::move(rest.steps, std::back_inserter(block.steps));
      block.results = std::move(rest.results);
      break;
    }
    player_.play(steps[position]);
    block.steps.push_back(steps[position]);
  }
  return block;
}

Block Recording::fork(const Paths& paths, size_t position) {
  const Step& decision = paths.front()->steps[position];
  const Value condition = player_.condition(decision.operands.front());
  const Player::Mark start = player_.mark();
  Step branch = {
      .kind = Step::Kind::Branch, .operands = decision.operands, .origin = decision.origin};
  std::vector<Player::Outcome> outcomes;
  for (const bool holds : {true, false}) {
    Paths own = paths;
    std::erase_if(own, [&](const Block* path) { return path->steps[position].holds != holds; });
    player_.facts().assume(condition, holds);
    branch.sides.push_back(weave(own, position + 1));
    outcomes.push_back(player_.outcome(branch.sides.back().results, start));
    rewind(start);
  }

  Block block;
  if (agree(outcomes[0], outcomes[1], lowering_.memory(), start.memory)) {
    block =
        std::move(branch.sides[0].steps.size() <= branch.sides[1].steps.size() ? branch.sides[0]
                                                                               : branch.sides[1]);
    std::erase_if(block.steps, [](const Step& step) { return step.kind == Step::Kind::Assume; });
  } else {
    for (size_t i = 0; i < outcomes[0].results.size(); ++i)
      block.results.push_back({.kind = Use::Kind::Slot, .index = start.slots + i});
    block.steps.push_back(std::move(branch));
    ++branches_;
  }
  for (const Step& step : block.steps) player_.play(step);
  return block;
}

Uses Recording::join(const std::vector<Block>& paths) {
  Paths all;
  for (const Block& path : paths) all.push_back(&path);
  Block block = weave(all, 0);
  std::ranges::move(block.steps, std::back_inserter(tape_->body.steps));
  return block.results;
}

std::shared_ptr<const Tape> Recording::finish(Uses outputs, std::vector<size_t> states) {
  tape_->body.results = std::move(outputs);
  tape_->states = std::move(states);
  return tape_;
}

}  // namespace opcast::live
