// The command line, parsed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace opcast::cli {

enum class Command : uint8_t { Convert, Inspect, Verify, Ops, Targets };

struct Arguments {
  Command command = Command::Convert;
  bool json = false;
  bool quiet = false;

  std::string path;
  std::string model;  // within a .pt2 that holds several
  std::string method = "forward";
  std::vector<std::string> inputs;

  std::optional<int> opset;
  std::optional<std::string> target;
  std::vector<std::string> output_names;
  std::vector<std::string> dump_after;
  bool int32 = false;
  bool strict = false;
  bool fallthrough = false;
  bool state_io = false;
  bool no_optimize = false;

  std::string output;
  bool external_data = false;

  std::string pattern;                 // of `ops`
  std::vector<std::string> forwarded;  // all that follows `verify`
};

// Nothing if the help or the version was asked for, and has been printed. Throws UsageError.
std::optional<Arguments> parse_arguments(const std::vector<std::string>& words);

}  // namespace opcast::cli
