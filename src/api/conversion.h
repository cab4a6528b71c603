// What the C++ interface and the command share.
#pragma once

#include <string>
#include <vector>

#include "driver/compile.h"
#include "opcast/opcast.h"
#include "write/write.h"

namespace opcast {

// Throws UsageError for a bad input spec.
CompileOptions compile_options_for(const ConvertOptions& options);
WriteOptions write_options_for(const ConvertOptions& options, const Compiled& compiled);

// Throws UsageError if writing `output`, or its data file, would replace the model, its data or the
// profile.
void protect_inputs(const std::string& model_path, const ConvertOptions& options,
                    const std::string& output);

// The same for a folder that will be replaced whole.
void protect_inputs_in_folder(const std::string& model_path, const std::string& folder);

struct Failure {
  Status status = Status::Internal;
  std::string message;
  std::vector<Refusal> refusals;
};

// Describes the std::exception that is being handled.
Failure current_failure();

}  // namespace opcast
