#include "precision/activations.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "builder/ops.h"

namespace opcast {
namespace {

// Larger vectors of gains are not read.
constexpr int64_t kMostChannels = int64_t{1} << 18;

double median(Floats numbers) {
  const auto middle = numbers.begin() + std::ssize(numbers) / 2;
  std::ranges::nth_element(numbers, middle);
  return *middle;
}

Floats channel_constant(Value x, const Dim& channels) {
  if (x && x.produced_by(Op::Cast) != nullptr) x = x->producer->input(0);
  const bool fits = x && x.constant() != nullptr && x.rank() > 0 && x.dim(-1) == channels &&
                    x.numel() == channels && x.constant()->numel() <= kMostChannels;
  return fits ? x.constant()->floats() : Floats();
}

// A norm gives channels of about one size, and then multiplies each by its gain.
Channels estimate(Value x) {
  const Node* norm = norm_behind(x);
  if (norm == nullptr) return {};
  Floats sizes = channel_constant(norm->input(1), x.dim(-1));
  const Floats bias = channel_constant(norm->input(2), x.dim(-1));
  for (size_t i = 0; i < sizes.size(); ++i) {
    sizes[i] = std::hypot(sizes[i], bias.empty() ? 0 : bias[i]);
    if (!std::isfinite(sizes[i])) return {};
  }
  return {sizes, sizes};
}

Channels measured(const Observation& seen) {
  Channels channels;
  for (size_t i = 0; i < seen.low.size(); ++i) {
    channels.typical.push_back(std::sqrt(seen.mean_square.at(i)));
    channels.peak.push_back(std::max(-seen.low[i], seen.high.at(i)));
  }
  return channels;
}

// Of rounding to the integers that span [low, high], and of clipping what lies outside.
double squared_error(const Observation& seen, double low, double high, double steps) {
  // Other inputs will reach further than these did, and the largest values tend to matter most.
  constexpr double kCostOfClipping = 8;
  const double rounding = std::pow((high - low) / steps, 2) / 12;
  double sum = 0;
  for (size_t i = 0; i < seen.levels.size(); ++i) {
    const double level = seen.levels[i];
    const double clipped = level - std::clamp(level, low, high);
    sum += seen.counts.at(i) *
           (std::min(rounding, level * level) + kCostOfClipping * clipped * clipped);
  }
  return sum;
}

// The root mean square, without the largest thousandth of the values.
double size_without_outliers(const Observation& seen) {
  std::vector<size_t> order(seen.levels.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::less(), [&](size_t i) { return std::abs(seen.levels[i]); });
  const double total = std::accumulate(seen.counts.begin(), seen.counts.end(), 0.0);
  double count = 0, squares = 0;
  for (const size_t i : order) {
    if (count >= 0.999 * total) break;
    count += seen.counts[i];
    squares += seen.counts[i] * seen.levels[i] * seen.levels[i];
  }
  return count > 0 ? std::sqrt(squares / count) : 0;
}

}  // namespace

const Node* norm_behind(Value x) {
  const Dim channels = x.dim(-1);
  for (const Node* node = x->producer; node != nullptr; node = node->input(0)->producer) {
    const Value y = node->output();
    if (y.rank() == 0 || y.dim(-1) != channels) break;
    if (node->op == Op::LayerNormalization || node->op == Op::RMSNormalization) return node;
    if (node->op != Op::Cast && !has_trait(node->op, kKeepsOrder)) break;
  }
  return nullptr;
}

ChannelSurvey::ChannelSurvey(const PrecisionJob& job, const std::vector<Weight>& weights)
    : is_measured_(job.run_probe) {
  std::vector<Watch> watches;
  std::unordered_map<const ValueInfo*, size_t> places;
  std::vector<const Node*> products;
  for (const Weight& weight : weights) {
    for (const Layer& layer : weight.layers) {
      const Node& node = *layer.node;
      if (layer.kind != Layer::Kind::Product || node.attributes.int_or("transA", 0) != 0) continue;
      products.push_back(&node);
      if (!places.emplace(node.input(0).get(), watches.size()).second) continue;
      watches.push_back({.value = node.input(0), .channel_axis = node.input(0).rank() - 1});
    }
  }
  const std::vector<Observation> seen = is_measured_ ? observe(job.graph, watches, job.run_probe)
                                                     : std::vector<Observation>(watches.size());
  for (const Node* node : products) {
    const Observation& own = seen[places.at(node->input(0).get())];
    channels_[node] = own.empty() ? estimate(node->input(0)) : measured(own);
  }
}

Floats ChannelSurvey::importance(const Weight& weight, const Floats& factors) const {
  // No column counts for nothing, since other inputs may use it.
  constexpr double kFloor = 0.1;
  Floats sums(static_cast<size_t>(weight.matrix.shape()[1]));
  for (const Layer& layer : weight.layers) {
    const auto found = channels_.find(layer.node);
    if (found == channels_.end() || found->second.typical.size() != sums.size()) continue;
    for (size_t i = 0; i < sums.size(); ++i) {
      sums[i] += std::pow(found->second.typical[i] / (factors.empty() ? 1 : factors[i]), 2);
    }
  }
  const double usual = median(sums);
  if (!(usual > 0)) return {};
  for (double& sum : sums) sum = std::min(sum / usual, 1e6) + kFloor;
  // Columns that count about alike are searched in half the time.
  const auto [least, most] = std::ranges::minmax(sums);
  return most > 2 * least ? sums : Floats();
}

Floats ChannelSurvey::evening_factors(const Weight& weight) const {
  constexpr double kWorthANode = 1.5;
  constexpr double kLargestFactor = 32;
  const auto found = channels_.find(weight.layers.front().node);
  if (weight.layers.size() != 1 || found == channels_.end() || found->second.peak.empty())
    return {};
  Floats factors = found->second.peak;
  const double usual = median(factors);
  if (!(usual > 0)) return {};
  // A measured outlier is shared between the input and the weight. A gain shows only a part of one.
  for (double& factor : factors) {
    factor = std::clamp(std::pow(factor / usual, is_measured_ ? 0.7 : 1), 1.0, kLargestFactor);
  }
  return std::ranges::max(factors) >= kWorthANode ? factors : Floats();
}

Scheme fit_scheme(const Observation& seen, bool is_symmetric) {
  const double steps = is_symmetric ? 254 : 255;
  double low = std::min(seen.low.at(0), 0.0), high = std::max(seen.high.at(0), 0.0);
  if (is_symmetric) low = -(high = std::max(high, -low));
  if (!(high - low > 1e-30)) return {};
  double least = squared_error(seen, low, high, steps);
  const auto improves = [&](double new_low, double new_high) {
    const double error = squared_error(seen, new_low, new_high, steps);
    if (!(error < least)) return false;
    least = error;
    low = new_low;
    high = new_high;
    return true;
  };
  // The error is nearly convex in each end, so each moves inwards for as long as that helps.
  constexpr double kStep = 0.97;
  while (is_symmetric ? improves(low * kStep, high * kStep)
                      : improves(low, high * kStep) || improves(low * kStep, high)) {
  }
  const double scale = (high - low) / steps;
  const double usual = size_without_outliers(seen);
  return {scale, is_symmetric ? 0 : std::llround(-low / scale),
          usual > 1e-30 ? scale / std::sqrt(12.0) / usual : 0};
}

}  // namespace opcast
