// A Loop in a plainer form, or as copies of its body.
#include <algorithm>
#include <unordered_map>

#include "legalise/legality.h"

namespace opcast {
namespace {

constexpr int64_t kMostNodes = 8192;

bool has_own_sizes(const Node& node) {
  const auto is_own = [](const Dim& size) {
    return std::ranges::any_of(size.symbols(), is_anonymous);
  };
  return std::ranges::any_of(node.outputs,
                             [&](Value x) { return std::ranges::any_of(x.shape(), is_own); });
}

// An index out of range, or a division by zero, stops a runtime.
bool may_fail(const Node& node, const Values& inputs) {
  const bool divides =
      (node.op == Op::Div || node.op == Op::Mod) && is_integer(node.output().dtype());
  return (divides || has_trait(node.op, kIndexed)) && inputs[1].constant() == nullptr;
}

// The body's results. `is_speculative` says that the loop may have ended before this round.
Values one_round(Builder& b, const Region& body, const Values& arguments, bool is_speculative) {
  std::unordered_map<const ValueInfo*, Value> copies;
  const auto bind = [&](const Values& originals, const Values& values) {
    for (size_t i = 0; i < originals.size(); ++i) copies[originals[i].get()] = values[i];
  };
  const auto copied = [&](Values values) {
    for (Value& x : values) {
      if (const auto copy = copies.find(x.get()); copy != copies.end()) x = copy->second;
    }
    return values;
  };
  bind(body.parameters, arguments);
  for (const Node* node : body.nodes) {
    require(node->regions.empty() && !is_foreign(*node), "its body holds control flow");
    const Values inputs = copied(node->inputs);
    require(!is_speculative || !may_fail(*node, inputs),
            "its body could fail in a round after the last");
    bind(node->outputs, has_own_sizes(*node) ? b.emit_all(node->op, inputs, node->attributes)
                                             : b.emit_typed(node->op, inputs, node->attributes,
                                                            types_of(node->outputs)));
  }
  return copied(body.results);
}

// Carries its own count and only tensors that have an axis, and computes each anew in every round.
Values in_plain_form(const Rejected& at) {
  const Condition* condition =
      at.cause == Cause::Form ? at.legality.avoided(at.node).condition : nullptr;
  if (condition == nullptr || !condition->mentions("plain")) return {};
  const auto with_axis = [](Value x) { return x.rank() == 0 ? unsqueeze(x, {0}) : x; };
  const Values originals(at.node.inputs.begin() + 2, at.node.inputs.end());
  const auto as_before = [&](const Values& carried) {
    Values values;
    for (size_t i = 0; i < originals.size(); ++i) {
      values.push_back(originals[i].rank() == 0 ? squeeze(carried[i], {0}) : carried[i]);
    }
    return values;
  };
  const auto step = [&](Value, const Values& carried) {
    // A result may be written over its parameter, so all are copied before any result is made.
    Values copies = carried;
    for (Value& x : copies) x = fenced(x);
    Values arguments = as_before(copies);
    arguments.insert(arguments.begin(),
                     {squeeze(copies.back(), {0}), at.b.integer(1, DType::Bool)});
    const Values results = one_round(at.b, at.node.regions.at(0), arguments, false);
    const auto scanned = results.begin() + 1 + std::ssize(originals);
    LoopStep next{{results.begin() + 1, scanned}, {scanned, results.end()}, Value()};
    for (Value& x : next.carried) {
      x = with_axis(x);
      if (std::ranges::count(copies, x) != 0) x = fenced(x);
    }
    next.carried.push_back(copies.back() + 1);
    if (at.input(1) && constant_number(results[0]) != 1.0) next.condition = results[0];
    return next;
  };
  Values start;
  for (Value x : originals) {
    x = fenced(with_axis(x));
    while (x.constant() == nullptr && std::ranges::count(start, x) != 0) x = fenced(x);
    start.push_back(x);
  }
  start.push_back(at.b.ints({0}));
  const Value first = at.input(1) && constant_number(at.input(1)) != 1.0 ? at.input(1) : Value();
  const Values ends = loop(at.b, at.input(0), first, start, step);
  Values results = as_before(ends);
  results.insert(results.end(), ends.begin() + std::ssize(start), ends.end());
  return results;
}

// Where the data decides when to stop, every round runs, and those after the last change nothing.
Values unrolled(const Rejected& at) {
  const Region& body = at.node.regions.at(0);
  const std::optional<double> trips = at.input(0) ? constant_number(at.input(0)) : std::nullopt;
  require(trips || !at.input(0), "the number of rounds is only known at run time");
  const int64_t most_rounds = kMostNodes / std::max<int64_t>(std::ssize(body.nodes), 1);
  require(trips.value_or(0) <= static_cast<double>(most_rounds), "it is too long to unroll");

  Value goes_on = at.input(1) ? at.input(1) : at.b.integer(1, DType::Bool);
  Values carried(at.node.inputs.begin() + 2, at.node.inputs.end());
  std::vector<Values> scanned(at.node.outputs.size() - carried.size());
  for (int64_t round = 0; !trips || static_cast<double>(round) < *trips; ++round) {
    if (constant_number(goes_on) == 0.0) break;
    const bool is_sure = goes_on.constant() != nullptr;
    require(is_sure || (trips && scanned.empty()), "the number of rounds depends on the data");
    require(round < most_rounds, "it is too long to unroll");
    Values arguments = {at.b.integer(round), at.b.integer(1, DType::Bool)};
    arguments.insert(arguments.end(), carried.begin(), carried.end());
    const Values results = one_round(at.b, body, arguments, !is_sure);
    auto next = results.begin() + 1;
    for (Value& x : carried) {
      require(is_sure || (x.type() == next->type() && x.type().kind == Type::Kind::Tensor),
              "what it carries changes its shape");
      x = is_sure ? *next : where(reshape(goes_on, {}), *next, x);
      ++next;
    }
    for (Values& rows : scanned) rows.push_back(*next++);
    // Without a condition among its operands, a Loop ignores the one that its body gives.
    if (at.input(1)) goes_on = is_sure ? results[0] : logical_and(goes_on, results[0]);
  }
  for (const Values& rows : scanned) {
    require(!rows.empty(), "it has no rounds");
    carried.push_back(stack(rows, 0));
  }
  return carried;
}

}  // namespace

void add_loops_rewrites(LegalRewrites& rewrites) {
  rewrites.add(Op::Loop, Tier::Respell, in_plain_form);
  rewrites.add(Op::Loop, Tier::Detour, unrolled);
}

}  // namespace opcast
