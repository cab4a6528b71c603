// The command line, parsed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "opcast/opcast.h"

namespace opcast::cli {

enum class Command : uint8_t { Convert, Inspect, InPython, Partition, Ops, Targets };

// A command whose module reads its own arguments.
struct PythonCommand {
  const char* name;
  const char* module;
  const char* help;
};

struct PartitionArguments {
  std::optional<int> min_block_size;
  std::vector<std::string> torch_ops;
  std::vector<std::string> torch_modules;
  std::string fallback_target;
  std::string dot;
  bool dry_run = false;
  bool require_full_compilation = false;
};

struct Arguments {
  Command command = Command::Convert;
  bool json = false;
  bool quiet = false;
  std::string path;
  std::string output;
  ConvertOptions convert;
  bool has_target = false;  // whether `convert.target` was given
  std::vector<std::string> dump_after;
  bool time_passes = false;
  PartitionArguments partition;
  std::string pattern;  // of `ops`
  const PythonCommand* python_command = nullptr;
  std::vector<std::string> forwarded;  // all that follows that command
};

// Nothing if the help or the version was asked for, and has been printed. Throws UsageError.
std::optional<Arguments> parse_arguments(const std::vector<std::string>& words);

}  // namespace opcast::cli
