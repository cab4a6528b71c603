#include "frontends/live/front_end.h"

#include <algorithm>
#include <set>
#include <utility>

#include "frontends/live/player.h"
#include "support/json_text.h"

namespace opcast::live {
namespace {

void collect_guards(const Block& block, std::set<std::string>& guards) {
  for (const Step& step : block.steps) {
    if (step.kind == Step::Kind::Assume && !step.origin->code.empty())
      guards.insert(step.origin->code);
    for (const Block& side : step.sides) collect_guards(side, guards);
  }
}

// ONNX has no assertion, but every runtime rejects an index that is out of range.
Value failing_unless(Value passed, Value output) {
  return gather(unsqueeze(output, {0}), cast(logical_not(passed), DType::I64), 0);
}

void play_tape(Lowering& lowering, const Tape& tape) {
  Builder& b = lowering.builder();
  Player player(lowering, tape);
  const std::vector<Step>& steps = tape.body.steps;
  auto step = steps.begin();
  for (size_t inputs = 0; inputs < tape.inputs.size(); ++step) {
    inputs += step->kind == Step::Kind::Input ? 1 : 0;
    player.play(*step);
  }

  Values values(tape.weights.size());
  for (const size_t index : tape.states)
    values[index] = lowering.add_state(tape.weights[index].name, tape.weights[index].data);
  for (size_t i = 0; i < values.size(); ++i) {
    const Weight& weight = tape.weights[i];
    player.add_weight(values[i] ? values[i] : lowering.add_weight(weight.name, weight.data));
  }
  for (; step != steps.end(); ++step) player.play(*step);

  const Value passed = player.checks_passed();
  for (const Use& use : tape.body.results) {
    Value output = to_tensor(b, lowering.to_values(player.evaluate(use)));
    if (constant_number(passed) != 1.0) output = failing_unless(passed, output);
    lowering.add_output("", output);
  }
  for (const size_t index : tape.states)
    lowering.set_state(tape.weights[index].name, player.read_weight(index));

  std::set<std::string> guards;
  collect_guards(tape.body, guards);
  if (guards.empty()) return;
  b.graph().metadata.emplace_back("opcast.guards",
                                  json_array_of(Strings(guards.begin(), guards.end())).text());
}

}  // namespace

FrontEnd live_front_end(std::shared_ptr<const Tape> tape) {
  return aten_front_end(
      [tape = std::move(tape)](Lowering& lowering) { play_tape(lowering, *tape); });
}

}  // namespace opcast::live
