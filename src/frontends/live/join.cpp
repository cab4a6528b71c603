// The part of Recording that makes one block of the paths through a part of the model.
#include <algorithm>
#include <utility>

#include "frontends/live/recording.h"

namespace opcast::live {
namespace {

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

}  // namespace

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

// The side, changed so that it shares memory as the other may. Nothing if it cannot.
std::optional<Block> Recording::standing_for(Block side, const Player::Outcome& own,
                                             const Player::Outcome& other,
                                             const Player::Mark& start) {
  const Memory& memory = lowering_.memory();
  for (size_t i = 0; i < own.results.size(); ++i) {
    if (!own.results[i].is_tensor()) continue;
    for (size_t j = 0; j < i; ++j) {
      if (own.results[j].is_tensor() &&
          (own.bases[i] == own.bases[j]) != (other.bases[i] == other.bases[j]))
        return std::nullopt;
    }
    if (own.bases[i] == other.bases[i]) continue;
    if (!memory.is_newer(own.bases[i], start.memory)) return std::nullopt;
    if (memory.is_newer(other.bases[i], start.memory)) continue;
    const std::optional<Use> older = player_.use_of(other.bases[i]);
    if (!older) return std::nullopt;
    side.steps.push_back({.kind = Step::Kind::Share, .operands = {side.results[i], *older}});
  }
  std::erase_if(side.steps, [](const Step& step) { return step.kind == Step::Kind::Assume; });
  return side;
}

// One side serves for both if it computes what the other does wherever that one is taken.
std::optional<Block> Recording::either_side(const Step& branch, const Outcomes& outcomes,
                                            const Player::Mark& start) {
  const bool are_equal = same_values(outcomes[0], outcomes[1]);
  const size_t shorter = branch.sides[0].steps.size() <= branch.sides[1].steps.size() ? 0 : 1;
  for (const size_t side : {shorter, 1 - shorter}) {
    if (!are_equal) {
      const Value condition = player_.condition(branch.operands.front());
      Facts elsewhere = player_.facts();
      if (!elsewhere.assume(condition, side != 0) || !player_.agree_given(elsewhere, branch.sides))
        continue;
    }
    if (auto block = standing_for(branch.sides[side], outcomes[side], outcomes[1 - side], start))
      return block;
  }
  return std::nullopt;
}

Block Recording::fork(const Paths& paths, size_t position) {
  const Step& decision = paths.front()->steps[position];
  const Value condition = player_.condition(decision.operands.front());
  const Player::Mark start = player_.mark();
  Step branch = {
      .kind = Step::Kind::Branch, .operands = decision.operands, .origin = decision.origin};
  Outcomes outcomes;
  for (const size_t side : {0, 1}) {
    const bool holds = side == 0;
    Paths own = paths;
    std::erase_if(own, [&](const Block* path) { return path->steps[position].holds != holds; });
    player_.facts().assume(condition, holds);
    branch.sides.push_back(weave(own, position + 1));
    outcomes[side] = player_.outcome(branch.sides.back().results, start);
    rewind(start);
  }

  std::optional<Block> block = either_side(branch, outcomes, start);
  if (!block) {
    block.emplace();
    for (size_t i = 0; i < outcomes[0].results.size(); ++i)
      block->results.push_back({.kind = Use::Kind::Slot, .index = start.slots + i});
    block->steps.push_back(std::move(branch));
    ++branches_;
  }
  for (const Step& step : block->steps) player_.play(step);
  return std::move(*block);
}

Uses Recording::join(const std::vector<Block>& paths) {
  Paths all;
  for (const Block& path : paths) all.push_back(&path);
  Block block = weave(all, 0);
  std::ranges::move(block.steps, std::back_inserter(tape_->body.steps));
  return block.results;
}

}  // namespace opcast::live
