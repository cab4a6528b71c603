#include "api/conversion.h"

#include <filesystem>
#include <new>
#include <system_error>

#include "api/python_process.h"
#include "frontends/open_model.h"
#include "targets/target.h"
#include "write/output_lock.h"

namespace opcast {

CompileOptions compile_options_for(const ConvertOptions& options) {
  CompileOptions result;
  result.opset = options.opset;
  result.target = options.target;
  result.front_end.inputs = parse_input_specs(options.inputs);
  result.front_end.method = options.method;
  result.front_end.state_io = options.state_io;
  result.output_names = options.output_names;
  result.int32 = options.int32;
  result.strict = options.strict;
  result.fallthrough = options.fallthrough;
  result.optimise = options.optimize;
  result.precision = {.floats = parse_precision(options.precision),
                      .keep_io_types = options.keep_io_types,
                      .kept_modules = options.keep_precision,
                      .mode = parse_quantise_mode(options.quantize),
                      .block_size = options.block_size,
                      .calibrator = python_calibrator(options.calibration, false)};
  check_precision_options(result.precision);
  return result;
}

WriteOptions write_options_for(const ConvertOptions& options, const Compiled& compiled) {
  WriteOptions result;
  result.opset = compiled.opset;
  result.highest_ir_version = compiled.target->highest_ir_version;
  if (options.external_data) result.external_data = ExternalData::Always;
  return result;
}

void protect_inputs(const std::string& model_path, const ConvertOptions& options,
                    const std::string& output) {
  for (const std::string& written : {output, behind_links(output) + ".data"}) {
    std::error_code missing;
    if (!std::filesystem::exists(written, missing)) continue;
    Strings inputs = files_of_model(model_path);
    inputs.insert(inputs.end(), {options.target, options.calibration});
    for (const std::string& input : inputs) {
      if (!std::filesystem::equivalent(input, written, missing)) continue;
      throw UsageError(cat("the output ", printable(written),
                           " is the same file as the input; choose another path for it"));
    }
  }
}

void protect_inputs_in_folder(const std::string& model_path, const std::string& folder) {
  std::error_code missing;
  std::filesystem::path place = std::filesystem::canonical(model_path, missing);
  for (; place.has_relative_path(); place = place.parent_path()) {
    if (!std::filesystem::equivalent(place, folder, missing)) continue;
    throw UsageError(
        cat("the output ", printable(folder), " holds the input; choose another path for it"));
  }
}

Failure current_failure() {
  try {
    throw;
  } catch (const UnsupportedError& error) {
    return {Status::Unsupported, error.what(), error.refusals()};
  } catch (const Declined& error) {
    const UnsupportedError refusal({{.reason = error.what(), .advice = error.advice()}});
    return {Status::Unsupported, refusal.what(), refusal.refusals()};
  } catch (const UsageError& error) {
    return {Status::BadArgument, error.what()};
  } catch (const FormatError& error) {
    return {Status::BadFile, error.what()};
  } catch (const WriteError& error) {
    return {Status::WriteFailed, error.what()};
  } catch (const Interrupted& error) {
    return {Status::Interrupted, error.what()};
  } catch (const std::bad_alloc&) {
    return {Status::OutOfMemory, "out of memory"};
  } catch (const InternalError& error) {
    return {Status::Internal, error.what()};
  } catch (const std::exception& error) {
    return {Status::Internal, InternalError(error.what()).what()};
  }
}

}  // namespace opcast
