#include "frontends/live/player.h"

#include <algorithm>
#include <span>

#include "aten/scalars.h"
#include "formulas/default_dtype.h"

namespace opcast::live {

Player::Player(Lowering& lowering, const Tape& tape)
    : lowering_(lowering),
      tape_(tape),
      checks_(lowering.memory().allocate(lowering.builder().integer(1, DType::Bool))) {}

void Player::add_weight(Value value) {
  weights_.push_back(lowering_.memory().allocate(value, tape_.weights.at(weights_.size()).strides));
}

Value Player::read_weight(size_t index) { return lowering_.memory().read(weights_.at(index)); }

Value Player::checks_passed() { return lowering_.memory().read(checks_); }

Arg Player::refined(const Arg& argument) const {
  return given_ != nullptr && argument.is(Arg::Kind::Int) ? given_->refine(argument.dim())
                                                          : argument;
}

Arg Player::evaluate(const Use& use) const {
  if (use.kind == Use::Kind::Literal) return refined(use.literal);
  if (use.kind == Use::Kind::Weight) return weights_.at(use.index);
  if (use.kind == Use::Kind::Slot) {
    check_invariant(use.index < slots_.size(), "a step uses a result from another path");
    return refined(slots_[use.index]);
  }
  Args items;
  items.reserve(use.items.size());
  for (const Use& item : use.items) items.push_back(evaluate(item));
  return items;
}

Value Player::condition(const Use& use) {
  return to_tensor(lowering_.builder(), evaluate(use), DType::Bool);
}

std::optional<size_t> Player::slot_of(const Dim& size) const {
  const auto found = std::ranges::find(sizes_, size, &std::pair<Dim, size_t>::first);
  return found == sizes_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Use> Player::use_of(TensorId base) const {
  for (size_t i = slots_.size(); i-- > 0;) {
    if (slots_[i].is_tensor() && lowering_.memory().base_of(slots_[i].handle()) == base)
      return Use{.kind = Use::Kind::Slot, .index = i};
  }
  const auto weight = std::ranges::find(weights_, base);
  if (weight == weights_.end()) return std::nullopt;
  return Use{.kind = Use::Kind::Weight, .index = static_cast<size_t>(weight - weights_.begin())};
}

void Player::push(const Arg& result) {
  if (result.is_list()) {
    for (const Arg& item : result.items()) push(item);
    return;
  }
  if (result.is(Arg::Kind::Int) && !result.is_constant_number() && !slot_of(result.dim()))
    sizes_.emplace_back(result.dim(), slots_.size());
  slots_.push_back(result);
}

Player::Mark Player::mark() const { return {slots_.size(), lowering_.memory().snapshot(), facts_}; }

void Player::rewind(const Mark& mark) {
  slots_.resize(mark.slots);
  while (!sizes_.empty() && sizes_.back().second >= mark.slots) sizes_.pop_back();
  facts_ = mark.facts;
  Memory& memory = lowering_.memory();
  memory.restore(mark.memory);
  // A weight that was first met since then has to be added again, as it was before any write.
  while (!weights_.empty() && memory.is_newer(weights_.back(), mark.memory)) weights_.pop_back();
}

ExportedValue Player::expected(const Declared& declared) const {
  ExportedValue value = {.kind = declared.kind, .type = {declared.dtype}};
  for (const Use& use : declared.shape) {
    const Arg size = evaluate(use);
    value.type.shape.push_back(size.is_none() ? Dim::symbol("unknown size") : size.dim());
  }
  for (const Declared& item : declared.items) value.items.push_back(expected(item));
  return value;
}

Arg Player::call(const Step& step) {
  Args arguments;
  arguments.reserve(step.operands.size());
  for (const Use& use : step.operands) arguments.push_back(evaluate(use));
  Origin origin = *step.origin;
  origin.name = cat(step.schema->name.substr(step.schema->name.rfind(':') + 1), "_", slots_.size());
  if (!step.declared) return lowering_.call(*step.schema, arguments, std::move(origin));
  origin.op.clear();  // Custom nodes and fallbacks are found by the call's own name.
  std::vector<ExportedValue> types;
  for (const Declared& declared : *step.declared) types.push_back(expected(declared));
  return lowering_.call(*step.schema, arguments, std::move(origin), &types);
}

void Player::assume(const Step& step) {
  const Value test = condition(step.operands.front());
  facts_.assume(test, step.holds);
  if (step.kind != Step::Kind::Check) return;
  const Value passed = step.holds ? test : logical_not(test);
  const Value earlier = checks_passed();
  lowering_.memory().write(checks_,
                           constant_number(earlier) == 1.0 ? passed : logical_and(earlier, passed));
}

Arg Player::suppress(const Step& step) {
  const Args operands =
      lowering_.to_values(evaluate({.kind = Use::Kind::List, .items = step.operands})).items();
  Attributes attributes;
  if (operands.front().boolean()) attributes.set("center_point_box", int64_t{1});
  Values inputs;
  for (const Arg& each : std::span(operands).subspan(1))
    inputs.push_back(each.is_none() ? Value() : each.tensor());
  return lowering_.to_handles(lowering_.builder().emit(Op::NonMaxSuppression, inputs, attributes));
}

Arg Player::play(const Step& step) {
  const DefaultDTypeScope scope(tape_.default_dtype);
  Builder& b = lowering_.builder();
  if (step.kind != Step::Kind::Call && step.origin) b.set_origin(step.origin);
  Arg result = Args();
  switch (step.kind) {
    case Step::Kind::Input: {
      const Input& input = tape_.inputs.at(inputs_++);
      result = lowering_.add_input(input.name, input.type, input.strides);
      break;
    }
    case Step::Kind::Call:
      result = call(step);
      break;
    case Step::Kind::Scalar:
      result = scalar_operation(
          b, step.name, evaluate({.kind = Use::Kind::List, .items = step.operands}).items());
      break;
    case Step::Kind::Size: {
      const Type& type = lowering_.memory().type_of(evaluate(step.operands[0]).handle());
      result = type.shape.at(static_cast<size_t>(step.operands[1].literal.integer()));
      break;
    }
    case Step::Kind::Assume:
    case Step::Kind::Check:
      assume(step);
      break;
    case Step::Kind::Share:
      lowering_.memory().entangle(evaluate(step.operands[0]).handle(),
                                  evaluate(step.operands[1]).handle());
      break;
    case Step::Kind::Suppress:
      result = suppress(step);
      break;
    case Step::Kind::Branch:
      result = branch(step);
      break;
  }
  push(result);
  return result;
}

}  // namespace opcast::live
