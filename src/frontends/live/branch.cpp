// The part of Player that turns the two sides of a decision into an If.
#include <algorithm>
#include <array>
#include <utility>

#include "frontends/live/player.h"

namespace opcast::live {
namespace {

// Protobuf's readers stop at 100 nested messages, and an If takes three.
constexpr int kDeepestIf = 30;

// Collects the values on which the sides differ, and then hands out the If's results for them.
class Results {
 public:
  explicit Results(std::array<Region, 2>& regions) : regions_(regions) {}

  void add(Value yes, Value no) {
    // The regions share no node, so an equal value is one from outside.
    shared_.push_back(yes == no ? yes : Value());
    if (shared_.back()) return;
    regions_[0].results.push_back(yes);
    regions_[1].results.push_back(no);
  }

  Values emit(Value condition) {
    const Values outputs = if_else(condition, std::move(regions_[0]), std::move(regions_[1]));
    auto output = outputs.begin();
    for (Value& value : shared_) value = value ? value : *output++;
    return shared_;
  }

 private:
  std::array<Region, 2>& regions_;
  Values shared_;
};

Arg either_number(Builder& b, Value value, const Arg& yes, const Arg& no) {
  if (!yes.is(Arg::Kind::Int)) return Arg::scalar_from(value);
  const Interval first = yes.dim().range();
  const Interval second = no.dim().range();
  return b.as_dim(value, {std::min(first.low, second.low), std::max(first.high, second.high)});
}

}  // namespace

Player::Outcome Player::outcome(const Uses& results, const Mark& start) {
  Memory& memory = lowering_.memory();
  Outcome outcome;
  for (const Use& use : results) {
    const Arg result = evaluate(use);
    outcome.bases.push_back(result.is_tensor() ? memory.base_of(result.handle()) : TensorId());
    outcome.layouts.push_back(result.is_tensor() ? memory.layout(result.handle()) : Layout());
    outcome.results.push_back(lowering_.to_values(result));
  }
  for (const TensorId base : memory.written_since(start.memory)) {
    try {
      outcome.written[base] = memory.read(base);
    } catch (const Declined&) {
      outcome.written[base] = Value();
    }
  }
  return outcome;
}

Args Player::play_side(const Block& side) {
  const size_t first = slots_.size();
  for (const Step& step : side.steps) play(step);
  const Args results = evaluate({.kind = Use::Kind::List, .items = side.results}).items();
  slots_.resize(first);
  while (!sizes_.empty() && sizes_.back().second >= first) sizes_.pop_back();
  return results;
}

// On this side a result may be a view of an older tensor, or of another result.
void Player::share_memory(const Args& results, const Outcome& side, const Mark& start) {
  Memory& memory = lowering_.memory();
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].is_tensor()) continue;
    if (!memory.is_newer(side.bases[i], start.memory)) {
      if (memory.base_of(results[i].handle()) != side.bases[i])
        memory.entangle(results[i].handle(), side.bases[i]);
      continue;
    }
    for (size_t j = 0; j < i; ++j) {
      if (results[j].is_tensor() && side.bases[j] == side.bases[i])
        memory.entangle(results[i].handle(), results[j].handle());
    }
  }
}

Args Player::branch(const Step& step) {
  Builder& b = lowering_.builder();
  Memory& memory = lowering_.memory();
  const Value test = condition(step.operands.front());
  if (const std::optional<double> known = constant_number(test))
    return play_side(step.sides[*known != 0 ? 0 : 1]);

  require(depth_ < kDeepestIf, "its decisions are nested more than 30 deep",
          "write the loop with torch.while_loop, or script it with torch.jit.script");
  const Mark start = mark();
  std::array<Region, 2> regions;
  std::array<Outcome, 2> outcomes;
  std::array<Args, 2> returned;
  for (size_t side = 0; side < 2; ++side) {
    ++depth_;
    try {
      b.extend(regions[side], [&] {
        facts_.assume(test, side == 0);
        for (const Step& each : step.sides[side].steps) play(each);
        outcomes[side] = outcome(step.sides[side].results, start);
        // A size that the side has named means nothing once its region is left.
        for (Arg& result : outcomes[side].results) result = to_tensor(b, result);
        for (const Use& use : step.sides[side].results) returned[side].push_back(evaluate(use));
      });
    } catch (const Declined&) {
      --depth_;
      throw;
    }
    --depth_;
    rewind(start);
  }
  b.set_origin(step.origin);

  // What is the same on both sides, and older than they are, needs no result.
  const auto is_common = [&](size_t i) {
    const Use& yes = step.sides[0].results[i];
    const Use& no = step.sides[1].results[i];
    if (returned[0][i].is(Arg::Kind::Int)) {
      return returned[0][i].dim() == returned[1][i].dim() &&
             std::ranges::none_of(returned[0][i].dim().symbols(), is_anonymous);
    }
    return yes.kind == no.kind && yes.index == no.index &&
           (yes.kind == Use::Kind::Weight ||
            (yes.kind == Use::Kind::Slot && yes.index < start.slots));
  };
  Results joined(regions);
  const size_t count = returned[0].size();
  for (size_t i = 0; i < count; ++i) {
    if (!is_common(i)) joined.add(outcomes[0].results[i].tensor(), outcomes[1].results[i].tensor());
  }
  std::map<TensorId, bool> is_readable;
  for (const Outcome& side : outcomes) {
    for (const auto& [base, value] : side.written)
      is_readable.try_emplace(base, true).first->second &= static_cast<bool>(value);
  }
  for (const auto& [base, readable] : is_readable) {
    if (!readable) continue;
    for (Outcome& side : outcomes) {
      if (!side.written.contains(base)) side.written[base] = memory.read(base);
    }
    joined.add(outcomes[0].written[base], outcomes[1].written[base]);
  }

  const Values values = joined.emit(test);
  auto value = values.begin();
  Args results;
  for (size_t i = 0; i < count; ++i) {
    const Arg& yes = returned[0][i];
    const Layout layout = common_layout(outcomes[0].layouts[i], outcomes[1].layouts[i]);
    results.push_back(is_common(i)      ? yes
                      : yes.is_tensor() ? Arg(memory.allocate(*value++, layout))
                                        : either_number(b, *value++, yes, returned[1][i]));
  }
  for (const auto& [base, readable] : is_readable) {
    if (readable) memory.write(base, *value++);
  }
  for (const auto& [base, readable] : is_readable) {
    if (!readable) memory.put_in_doubt(base);
  }
  for (const Outcome& side : outcomes) share_memory(results, side, start);
  return results;
}

}  // namespace opcast::live
