// Runs the steps of a tape through a Lowering.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "aten/lowering.h"
#include "frontends/live/facts.h"
#include "frontends/live/tape.h"

namespace opcast::live {

class Player {
 public:
  Player(Lowering& lowering, const Tape& tape);

  // Appends the step's results to the slots, and returns them. Tensors are handles.
  Arg play(const Step& step);
  Arg evaluate(const Use& use) const;
  Value condition(const Use& use);

  // Gives the tape's next weight its value.
  void add_weight(Value value);
  size_t weight_count() const { return weights_.size(); }
  // The weight's value by now.
  Value read_weight(size_t index);
  // Whether each Check has passed by now, as a bool of one element.
  Value checks_passed();

  const Args& slots() const { return slots_; }
  // The slot of a Size or Scalar step that gave this size.
  std::optional<size_t> slot_of(const Dim& size) const;
  // A slot or a weight that lies in the memory of `base`.
  std::optional<Use> use_of(TensorId base) const;
  Facts& facts() { return facts_; }

  // Going back undoes writes, facts and slots. The nodes that were built stay, unused.
  struct Mark {
    size_t slots;
    Memory::Snapshot memory;
    Facts facts;
  };
  Mark mark() const;
  void rewind(const Mark& mark);

  // How a block leaves things. A value is null where a write may or may not have reached it.
  struct Outcome {
    Args results;                       // tensors are Values
    std::vector<TensorId> bases;        // of the results that are tensors, in their places
    std::vector<Layout> layouts;        // likewise
    std::map<TensorId, Value> written;  // of the tensors that are older than the mark
  };
  Outcome outcome(const Uses& results, const Mark& start);
  // Whether the two sides compute the same thing at the sizes for which the facts hold.
  bool agree_given(const Facts& facts, const std::vector<Block>& sides);

 private:
  void push(const Arg& result);
  ExportedValue expected(const Declared& declared) const;
  Arg call(const Step& step);
  void assume(const Step& step);
  Arg suppress(const Step& step);
  Arg refined(const Arg& argument) const;

  // In agreement.cpp.
  void specialise(const Facts& facts, const std::vector<Block>& sides);

  // In branch.cpp.
  Args branch(const Step& step);
  Args play_side(const Block& side);
  void share_memory(const Args& results, const Outcome& side, const Mark& start);

  Lowering& lowering_;
  const Tape& tape_;
  Args slots_;
  std::vector<std::pair<Dim, size_t>> sizes_;  // with their slots, in order
  std::vector<TensorId> weights_;
  TensorId checks_;
  Facts facts_;
  const Facts* given_ = nullptr;  // by which each size is simplified, in `agree_given`
  size_t inputs_ = 0;
  int depth_ = 0;
};

// Equal nodes are built once, so two blocks that compute the same thing end in the same values.
bool same_values(const Player::Outcome& a, const Player::Outcome& b);

}  // namespace opcast::live
