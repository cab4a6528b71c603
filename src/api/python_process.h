// The little that needs a runtime is written in Python, and runs in a process of its own.
#pragma once

#include <string>
#include <vector>

#include "precision/options.h"

namespace opcast {

// The command line that runs a module of the opcast package. `task` names it in messages.
std::vector<std::string> python_command_line(const std::string& task, const std::string& module);

// Throws the UsageError for an interpreter that could not be started.
[[noreturn]] void report_missing_python(const std::string& task, const std::string& python,
                                        int error_number);

// Runs models on the cases of an .npz file. It is empty if the path is. For the segments of a
// partitioned model, the cases first go through the bundle that it has at its own precision.
Calibrator python_calibrator(const std::string& data_path, bool shows_progress,
                             const std::string& bundle = {});

}  // namespace opcast
