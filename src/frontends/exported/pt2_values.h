// The types and symbolic sizes in a .pt2 archive's JSON.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "formats/json.h"
#include "ir/graph.h"

namespace opcast {

// Throws UnsupportedError, for a sound file that holds something which opcast cannot represent.
[[noreturn]] void refuse_program(std::string reason, std::string advice = {});

DType pt2_dtype(Json code);

// The value of a SymInt in the captured run.
std::optional<int64_t> example_value(Json size);

// Gives each symbol one range and one example, wherever it occurs.
class Pt2Sizes {
 public:
  explicit Pt2Sizes(Json range_constraints);

  // Call it with each size of each input, before any `translate`.
  void learn_example(Json size);
  // What is not integer arithmetic becomes a symbol of its own.
  Dim translate(Json size);

 private:
  Dim symbol(const std::string& name) const;

  std::map<std::string, Interval, std::less<>> ranges_;
  std::map<std::string, int64_t, std::less<>> examples_;
  std::map<std::string, Dim, std::less<>> translated_;
};

}  // namespace opcast
