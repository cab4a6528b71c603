// What is known of the inputs of layers: from calibration data, or else from the norm before them.
#pragma once

#include <unordered_map>

#include "precision/layers.h"
#include "precision/precision.h"

namespace opcast {

// For each channel of a product's input. The lists are empty if nothing is known.
struct Channels {
  Floats typical;  // the root mean square
  Floats peak;
};

class ChannelSurvey {
 public:
  // Runs the calibration data, if there is any.
  ChannelSurvey(const PrecisionJob& job, const std::vector<Weight>& weights);

  // How much an error in each column of the weight matters, once they are multiplied by `factors`.
  Floats importance(const Weight& weight, const Floats& factors = {}) const;

  // A few channels far above the rest would leave the rest only a few integers. Dividing the input
  // by these, and multiplying the weight's columns, moves a part of that to the weight. It is empty
  // if that is not worth a node, or if the weight has other layers.
  Floats evening_factors(const Weight& weight) const;

 private:
  std::unordered_map<const Node*, Channels> channels_;
  bool is_measured_;
};

// The norm that `x` comes from, if nothing but casts and reshapes lie between.
const Node* norm_behind(Value x);

// The integers for an activation: it is (integer - zero point) * scale.
struct Scheme {
  double scale = 1;
  int64_t zero_point = 0;
  // The rounding error, relative to the values without their outliers.
  double noise = 0;
};

// The scheme with the least squared error on a histogram, for uint8 or for int8 around 0.
Scheme fit_scheme(const Observation& seen, bool is_symmetric);

}  // namespace opcast
