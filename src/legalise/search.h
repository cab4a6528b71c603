// Finds a legal replacement for a node: depth first, cheapest rewrite first.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "legalise/legality.h"

namespace opcast {

class RewriteSearch {
 public:
  RewriteSearch(Builder& b, const Legality& legality) : b_(b), legality_(legality) {}

  // A Rewriter. With no way through, it records a refusal for a node of the model, and declines for
  // a node that a rewrite built, which abandons that rewrite.
  std::optional<Values> visit(Node& node);

 private:
  struct Attempt {
    LegalRewrite rewrite;
    Op op;
    DType dtype;
  };

  // The replacement, or nothing and `obstacle` extended with what stopped the rewrites.
  std::optional<Values> replace(const Node& node, Obstacle& obstacle);
  bool is_under_way(const Attempt& attempt);

  Builder& b_;
  const Legality& legality_;
  std::vector<Attempt> under_way_;
  // The outermost attempt that a cycle ran into. A failure inside it may be no failure elsewhere.
  size_t outermost_cycle_ = 0;
  int64_t attempts_left_ = 0;
  std::unordered_map<std::string, Obstacle> dead_ends_;
};

}  // namespace opcast
