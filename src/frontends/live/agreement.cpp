// The part of Player that tells whether the two sides of a decision compute the same thing.
#include <algorithm>
#include <array>
#include <set>

#include "frontends/live/player.h"

namespace opcast::live {
namespace {

bool same_result(const Arg& a, const Arg& b) {
  if (a.kind() != b.kind()) return false;
  if (a.is(Arg::Kind::Int)) return a.dim() == b.dim();
  return a.is_constant_number() ? a.number() == b.number() : a.tensor() == b.tensor();
}

void collect_slots(const Uses& uses, std::set<size_t>& slots) {
  for (const Use& use : uses) {
    if (use.kind == Use::Kind::Slot) slots.insert(use.index);
    collect_slots(use.items, slots);
  }
}

void collect_slots(const std::vector<Block>& blocks, std::set<size_t>& slots) {
  for (const Block& block : blocks) {
    collect_slots(block.results, slots);
    for (const Step& step : block.steps) {
      collect_slots(step.operands, slots);
      collect_slots(step.sides, slots);
    }
  }
}

}  // namespace

bool same_values(const Player::Outcome& a, const Player::Outcome& b) {
  return std::ranges::equal(a.results, b.results, same_result) && a.written == b.written;
}

// Gives the older tensors that the sides use the sizes that they have where the facts hold.
void Player::specialise(const Facts& facts, const std::vector<Block>& sides) {
  Builder& b = lowering_.builder();
  Memory& memory = lowering_.memory();
  b.input("", {DType::Bool, facts.symbols()});
  std::set<size_t> used;
  collect_slots(sides, used);
  std::map<const ValueInfo*, Value> stand_ins;
  for (const size_t slot : used) {
    if (slot >= slots_.size() || !slots_[slot].is_tensor()) continue;
    const Value value = memory.read(slots_[slot].handle());
    Type type = value.type();
    for (Dim& size : type.shape) size = facts.refine(size);
    // Folding hides what a runtime does with an empty tensor, which is often to fail.
    require(product(type.shape) != 0, "a tensor is empty");
    if (type.shape == value.shape()) continue;
    Value& stand_in = stand_ins[value.get()];
    if (!stand_in) stand_in = b.input("", std::move(type));
    slots_[slot] = memory.allocate(stand_in, Layout(memory.layout(slots_[slot].handle())));
  }
}

bool Player::agree_given(const Facts& facts, const std::vector<Block>& sides) {
  const Mark start = mark();
  const Args slots = slots_;
  bool agree = false;
  Region scratch;
  given_ = &facts;
  try {
    lowering_.builder().extend(scratch, [&] {
      specialise(facts, sides);
      const Mark specialised = mark();
      std::array<Outcome, 2> outcomes;
      for (size_t side = 0; side < 2; ++side) {
        for (const Step& step : sides[side].steps) play(step);
        outcomes[side] = outcome(sides[side].results, specialised);
        rewind(specialised);
      }
      // The stand-ins share no memory, so a write could not be compared.
      agree = outcomes[0].written.empty() && same_values(outcomes[0], outcomes[1]);
    });
  } catch (const Declined&) {
    agree = false;  // one side makes no sense at these sizes
  }
  given_ = nullptr;
  rewind(start);
  slots_ = slots;
  return agree;
}

}  // namespace opcast::live
