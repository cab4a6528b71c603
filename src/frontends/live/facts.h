// What is known on one path through a model: the axes' ranges, and the decisions taken so far.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ir/graph.h"

namespace opcast::live {

class Facts {
 public:
  // From now on `symbol` is read as `meaning`, which may be the same symbol in a narrower range.
  void define(const Dim& symbol, const Dim& meaning);
  // `condition` is a bool of one element. Says whether `refine` has learnt something.
  bool assume(Value condition, bool holds);

  // Yes, no, or unknown.
  std::optional<bool> decide(Value condition) const;
  // The same size wherever these facts hold, and as simple as they make it.
  Dim refine(Dim size) const;
  // Those that `refine` may bring in.
  Dims symbols() const;

 private:
  std::optional<bool> is_zero(const Dim& size) const;
  std::optional<bool> is_not_negative(const Dim& size) const;
  bool assume_multiple(const Dim& size);
  void assume_zero(const Dim& size);
  void assume_not_negative(const Dim& size);

  std::vector<std::pair<Dim, Dim>> definitions_;  // applied in order
  Dims zero_, not_zero_, not_negative_;
  std::vector<std::pair<Value, bool>> conditions_;
};

// How a condition on sizes comes out for the example inputs. Nothing if it depends on data.
std::optional<bool> in_the_example(Value condition);

// A comparison of sizes as Python would write it; empty for any other condition.
std::string describe_condition(Value condition);

}  // namespace opcast::live
