// The subcommands. Each prints its result, or throws an Error.
#pragma once

#include "cli/arguments.h"
#include "driver/compile.h"

namespace opcast::cli {

void run_convert(const Arguments& arguments);
void run_inspect(const Arguments& arguments);
void run_partition(const Arguments& arguments);
void run_ops(const Arguments& arguments);
void run_targets(const Arguments& arguments);
// Replaces this process with Python.
[[noreturn]] void run_in_python(const Arguments& arguments);

// Checks the input specs and the names of the passes to dump.
CompileOptions compile_options(const Arguments& arguments);

}  // namespace opcast::cli
