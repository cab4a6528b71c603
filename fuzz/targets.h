// One fuzz target for each parser, and others for the whole conversion.
#pragma once

#include <span>
#include <string_view>

namespace opcast {

struct FuzzTarget {
  std::string_view name;
  void (*parse)(std::string_view input);
  bool is_text = false;  // mostly, so that changing whole words and numbers pays
};

std::span<const FuzzTarget> fuzz_targets();

// Returns if the input is accepted or properly refused. Anything that it throws is a bug.
void run_fuzz_target(const FuzzTarget& target, std::string_view input);

}  // namespace opcast
