// How far the weights in the file are from the model's.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "support/json_text.h"

namespace opcast {

// A weight is quantised as it is written, so these sums are complete only after that.
struct WeightError {
  std::string name;
  std::atomic<double> squared_error = 0;
  std::atomic<double> squared_norm = 0;
};
using WeightErrors = std::vector<std::shared_ptr<WeightError>>;

// The errors are relative, in the L2 norm.
struct WeightErrorSummary {
  size_t weights = 0;
  double overall = 0;
  double worst = 0;
  std::string worst_name;
};

// Nothing if no weight was rounded.
std::optional<WeightErrorSummary> summarise(const WeightErrors& errors);
// "0.71% over 74 weights; at worst 1.2% in fc.weight"
std::string to_string(const WeightErrorSummary& summary);
JsonText to_json(const std::optional<WeightErrorSummary>& summary);

}  // namespace opcast
