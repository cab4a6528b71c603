// What a user asks of this stage. docs/precision.md says what each mode does.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensor/dtype.h"

namespace opcast {

enum class QuantiseMode : uint8_t { None, Int8Weights, Int4Weights, Int8Dynamic, Int8Static };
// "int8-weights"
std::string to_string(QuantiseMode mode);

// Runs the ONNX file at a path on the user's data, and describes its outputs in the form that
// precision/calibration.h reads. The compiler cannot run a model itself.
using Calibrator = std::function<std::string(const std::string& onnx_path)>;

struct PrecisionOptions {
  std::optional<DType> floats;
  bool keep_io_types = false;
  std::vector<std::string> kept_modules;  // patterns
  QuantiseMode mode = QuantiseMode::None;
  std::optional<int> block_size;
  Calibrator calibrator;  // empty without data
  // Whether the graph is one of several, so that a pattern may be meant for another.
  bool is_part_of_model = false;
  // The calibrator's answers by the graph that it ran, so that trying another opset runs nothing.
  std::shared_ptr<std::map<std::string, std::string>> answers =
      std::make_shared<std::map<std::string, std::string>>();

  bool changes_anything() const { return floats || mode != QuantiseMode::None; }
};

// An empty name asks for nothing. Each throws UsageError for a name that it does not know.
std::optional<DType> parse_precision(const std::string& name);
QuantiseMode parse_quantise_mode(const std::string& name);

// Throws UsageError for options that contradict each other, or that would do nothing.
void check_precision_options(const PrecisionOptions& options);

// The options for each segment of a partitioned model.
PrecisionOptions for_segments(PrecisionOptions options);

}  // namespace opcast
