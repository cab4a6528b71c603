#include "precision/weight_errors.h"

#include <array>
#include <cmath>
#include <cstdio>

#include "support/text.h"

namespace opcast {
namespace {

std::string percentage(double share) {
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "%.3g%%", 100 * share);
  return text.data();
}

}  // namespace

std::optional<WeightErrorSummary> summarise(const WeightErrors& errors) {
  WeightErrorSummary summary;
  double squared_error = 0;
  double squared_norm = 0;
  for (const auto& weight : errors) {
    if (weight->squared_norm == 0) continue;
    ++summary.weights;
    squared_error += weight->squared_error;
    squared_norm += weight->squared_norm;
    const double error = std::sqrt(weight->squared_error / weight->squared_norm);
    if (error < summary.worst) continue;
    summary.worst = error;
    summary.worst_name = weight->name;
  }
  if (summary.weights == 0) return std::nullopt;
  summary.overall = std::sqrt(squared_error / squared_norm);
  return summary;
}

std::string to_string(const WeightErrorSummary& summary) {
  return cat(percentage(summary.overall), " over ", summary.weights,
             summary.weights == 1 ? " weight" : " weights", "; at worst ",
             percentage(summary.worst), " in ", summary.worst_name);
}

JsonText to_json(const std::optional<WeightErrorSummary>& summary) {
  if (!summary) return {};
  return json_object({{"weights", summary->weights},
                      {"overall", summary->overall},
                      {"worst", summary->worst},
                      {"worst_weight", summary->worst_name}});
}

}  // namespace opcast
