// Records a tape, and types each step at once so that the model's Python can go on.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "frontends/live/player.h"

namespace opcast::live {

class Recording {
 public:
  explicit Recording(DType default_dtype);

  Use add_input(Input input);
  // The values of a weight that is not `known` settle no decision.
  Use add_weight(Weight weight, bool is_known);
  const Schema& adopt(Schema schema);

  // Plays the step and keeps it. Returns its results as slots, or as literals if they are
  // constants. If it declines, nothing is kept.
  Use record(Step step);
  // A tensor's sizes, each a literal or a slot.
  Uses shape_of(const Use& tensor);

  // A tensor's strides as literals, if they follow from the inputs' sizes.
  std::optional<Uses> strides_of(const Use& tensor);
  // Likewise, a size that is 0 exactly where the tensor is dense with its axes in this order.
  std::optional<Use> gaps_of(const Use& tensor, const Ints& order);
  // If the tensor holds positions along an axis of a fixed size, as argmax gives them, that size.
  std::optional<int64_t> count_of_choices(const Use& tensor);
  // Each value that an integer may have on this path, in order, unless they are more than `most`.
  std::optional<Ints> values_of(const Use& number, int64_t most);
  // Whether a tensor is computed from the elements, and not only the sizes, of one of `sources`.
  bool reads(const Use& tensor, const Uses& sources);

  Player& player() { return player_; }
  Lowering& lowering() { return lowering_; }

  // A part of the model is walked once for each path through its decisions, each of which is an
  // Assume step. `cut` takes a path off the tape, and `join` puts them all back as one.
  struct Mark {
    size_t steps;
    Player::Mark player;
  };
  Mark mark() const;
  size_t steps_since(const Mark& mark) const { return tape_->body.steps.size() - mark.steps; }
  Block cut(const Mark& mark);
  Uses join(const std::vector<Block>& paths);
  // How many Ifs `join` has made.
  size_t branch_count() const { return branches_; }

  // The recording is of no use afterwards.
  std::shared_ptr<const Tape> finish(Uses outputs, std::vector<size_t> states);

 private:
  using Paths = std::vector<const Block*>;
  using Outcomes = std::array<Player::Outcome, 2>;

  void rewind(const Player::Mark& mark);
  Use refer_to(const Arg& result, size_t& slot);

  // In join.cpp.
  Block weave(const Paths& paths, size_t position);
  Block fork(const Paths& paths, size_t position);
  std::optional<Block> either_side(const Step& branch, const Outcomes& outcomes,
                                   const Player::Mark& start);
  std::optional<Block> standing_for(Block side, const Player::Outcome& own,
                                    const Player::Outcome& other, const Player::Mark& start);

  std::shared_ptr<Tape> tape_ = std::make_shared<Tape>();
  Graph graph_;
  Diagnostics diagnostics_;
  FrontEndOptions options_;
  Builder builder_;
  Lowering lowering_;
  Player player_;
  Values weights_;
  size_t branches_ = 0;
};

// Whether each two of the paths did the same until they parted at a decision.
bool part_only_at_decisions(const std::vector<Block>& paths);

}  // namespace opcast::live
