#include "cli/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "support/error.h"

namespace opcast::cli {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds kProgressDelay(300);
constexpr std::chrono::milliseconds kProgressInterval(100);
constexpr std::string_view kEraseLine = "\r\x1b[K";

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool messages_reach_a_terminal() {
  return isatty(STDERR_FILENO) != 0 && environment("TERM") != "dumb";
}

void print_labelled(std::string_view label, std::string_view colour, std::string_view text) {
  const bool is_coloured = messages_reach_a_terminal() && environment("NO_COLOR").empty();
  print_message(is_coloured ? cat("\x1b[1;", colour, "m", label, "\x1b[0m ", text, "\n")
                            : cat(label, " ", text, "\n"));
}

size_t width_of(std::string_view text) {
  const auto starts_letter = [](char byte) {
    return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80U;
  };
  return static_cast<size_t>(std::ranges::count_if(text, starts_letter));
}

}  // namespace

void print(std::string_view text) {
  if (text.empty()) return;
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    const std::string cause = std::generic_category().message(errno);
    throw WriteError("cannot write to standard output: " + cause);
  }
}

void print_message(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }
void print_error(std::string_view text) { print_labelled("error:", "31", text); }
void print_warning(std::string_view text) { print_labelled("note:", "33", text); }

std::string readable_bytes(uint64_t bytes) {
  if (bytes < 1000) return cat(bytes, " B");
  constexpr std::array kUnits = {"kB", "MB", "GB", "TB"};
  size_t unit = 0;
  uint64_t tenth = 100;
  for (; unit + 1 < kUnits.size() && bytes / tenth >= 10000; ++unit) tenth *= 1000;
  const uint64_t tenths = (bytes + tenth / 2) / tenth;
  return cat(tenths / 10, ".", tenths % 10, " ", kUnits[unit]);
}

std::string counted(uint64_t count, std::string_view noun) {
  std::string digits = to_string(count);
  for (size_t at = digits.size(); at > 3; at -= 3) digits.insert(at - 3, ",");
  return cat(digits, " ", noun, count == 1 ? "" : "s");
}

std::string tabulate(const Table& rows, std::string_view indent) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i + 1 < row.size(); ++i) {
      widths[i] = std::max(widths[i], width_of(printable(row[i])));
    }
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line(indent);
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = printable(row[i]);
      line += cell;
      if (i + 1 < row.size()) line.append(widths[i] - width_of(cell) + 2, ' ');
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

ProgressLine::ProgressLine(std::string activity)
    : activity_(std::move(activity)),
      is_enabled_(messages_reach_a_terminal()),
      next_update_(Clock::now() + kProgressDelay) {}

ProgressLine::~ProgressLine() {
  if (is_shown_) print_message(kEraseLine);
}

void ProgressLine::update(uint64_t done_bytes, uint64_t total_bytes) {
  if (!is_enabled_ || total_bytes == 0 || Clock::now() < next_update_) return;
  next_update_ = Clock::now() + kProgressInterval;
  is_shown_ = true;
  print_message(cat(kEraseLine, activity_, " ", done_bytes * 100 / total_bytes, "% (",
                    readable_bytes(done_bytes), " of ", readable_bytes(total_bytes), ")"));
}

}  // namespace opcast::cli
