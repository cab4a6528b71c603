// Results go to standard output; messages and progress go to standard error.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace opcast::cli {

// Throws WriteError if standard output does not take it.
void print(std::string_view text);
void print_message(std::string_view text);
// The label is coloured on a terminal, unless NO_COLOR is set.
void print_error(std::string_view text);
void print_warning(std::string_view text);

// "412 B", "1.5 MB"
std::string readable_bytes(uint64_t bytes);
// "1 node", "12,345 nodes"
std::string counted(uint64_t count, std::string_view noun);

using Table = std::vector<std::vector<std::string>>;
// One line for each row, in aligned columns. The cells are made printable.
std::string tabulate(const Table& rows, std::string_view indent = {});

// One line on a terminal, shown only once the work has taken a while, and erased at the end.
class ProgressLine {
 public:
  explicit ProgressLine(std::string activity);
  ~ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;

  void update(uint64_t done_bytes, uint64_t total_bytes);

 private:
  std::string activity_;
  bool is_enabled_;
  bool is_shown_ = false;
  std::chrono::steady_clock::time_point next_update_;
};

}  // namespace opcast::cli
