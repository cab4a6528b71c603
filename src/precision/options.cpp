#include "precision/options.h"

#include <algorithm>
#include <bit>

#include "support/error.h"

namespace opcast {
namespace {

using Names = std::vector<std::string>;

Names mode_names() { return {"int8-weights", "int4-weights", "int8-dynamic", "int8-static"}; }

size_t position_of(const std::string& name, const Names& known, const char* what) {
  const auto found = std::ranges::find(known, name);
  if (found != known.end()) return static_cast<size_t>(found - known.begin());
  throw UsageError(
      cat("there is no ", what, " '", printable(name), "'; choose one of ", join(known, ", ")));
}

}  // namespace

std::string to_string(QuantiseMode mode) {
  return mode == QuantiseMode::None ? "none" : mode_names().at(static_cast<size_t>(mode) - 1);
}

std::optional<DType> parse_precision(const std::string& name) {
  if (name.empty()) return std::nullopt;
  position_of(name, {"float16", "bfloat16", "float32"}, "precision");
  return dtype_from_name(name);
}

QuantiseMode parse_quantise_mode(const std::string& name) {
  if (name.empty()) return QuantiseMode::None;
  return static_cast<QuantiseMode>(position_of(name, mode_names(), "quantisation mode") + 1);
}

void check_precision_options(const PrecisionOptions& options) {
  using enum QuantiseMode;
  const auto reject_if = [](bool is_wrong, const char* message) {
    if (is_wrong) throw UsageError(message);
  };
  reject_if(options.mode == Int8Static && !options.calibrator,
            "int8-static needs calibration data: give --calibration, or choose int8-dynamic or "
            "int8-weights, which need none");
  reject_if(options.calibrator && options.mode == None && options.floats != DType::F16,
            "--calibration has no effect without --quantize or --precision float16");
  reject_if(!options.kept_modules.empty() && !options.changes_anything(),
            "--keep-precision has no effect without --precision or --quantize");
  reject_if(std::ranges::count(options.kept_modules, "") > 0,
            "a pattern of --keep-precision is empty");
  if (!options.block_size) return;
  reject_if(options.mode != Int8Weights && options.mode != Int4Weights,
            "--block-size is for --quantize int8-weights and int4-weights");
  const int size = *options.block_size;
  reject_if(size < 16 || size > 256 || !std::has_single_bit(static_cast<unsigned>(size)),
            "--block-size is 16, 32, 64, 128 or 256");
}

PrecisionOptions for_segments(PrecisionOptions options) {
  // The steps around a segment go on in the model's own types.
  options.keep_io_types = true;
  options.is_part_of_model = true;
  return options;
}

}  // namespace opcast
