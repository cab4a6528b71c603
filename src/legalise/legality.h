// Decides whether a node of the IR can be written as it stands, and would give the right answer.
#pragma once

#include <optional>
#include <string>

#include "legalise/rewrites.h"
#include "targets/check.h"

namespace opcast {

struct Obstacle {
  Cause cause;
  std::string reason;
  std::string advice;
};

class Legality {
 public:
  Legality(const Target& target, int opset, bool strict)
      : target_(target), opset_(opset), strict_(strict) {}

  const Target& target() const { return target_; }
  int opset() const { return opset_; }

  std::optional<Obstacle> obstacle(const Node& node) const;
  Avoided avoided(const Node& node) const;
  bool has(Op op, DType dtype) const;
  // Whether the kernel, if there is one, is right on integers in `range`.
  bool is_exact_on(Op op, DType dtype, Interval range) const;
  // Those that `dtype` holds on this target, which may compute it in a narrower one.
  Interval exact_integers_in(DType dtype) const;
  bool can_cast(DType from, DType to) const;
  bool has_defect(Op op, DType dtype, Target::Defect defect) const;

 private:
  std::optional<Obstacle> condition_obstacle(const Node& node) const;
  std::optional<Obstacle> value_obstacle(const Node& node) const;

  const Target& target_;
  int opset_;
  bool strict_;
};

// Whether the node is left for someone else to run.
inline bool is_foreign(const Node& node) { return domain_of(node.op) == Domain::Foreign; }

}  // namespace opcast
