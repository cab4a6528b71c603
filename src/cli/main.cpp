// Runs a subcommand, and turns each way in which it can end into an exit status.
#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>

#include "api/conversion.h"
#include "cli/commands.h"
#include "cli/json_output.h"
#include "cli/terminal.h"
#include "support/interrupt.h"

namespace opcast::cli {
namespace {

// A signal handler can reach nothing but a global.
std::atomic<int> stop_signal = 0;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

// The first signal unwinds, which removes temporary files. A second one ends the process at once.
void catch_signals() {
  struct sigaction action {};
  action.sa_handler = [](int signal) { stop_signal = signal; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction inherited {};
    sigaction(signal, nullptr, &inherited);
    if (inherited.sa_handler != SIG_IGN) sigaction(signal, &action, nullptr);  // as under nohup
  }
  std::signal(SIGXFSZ, SIG_IGN);  // so that the write fails, and is reported
}

void run(const Arguments& arguments) {
  switch (arguments.command) {
    case Command::Convert:
      return run_convert(arguments);
    case Command::Inspect:
      return run_inspect(arguments);
    case Command::InPython:
      return run_in_python(arguments);
    case Command::Partition:
      return run_partition(arguments);
    case Command::Ops:
      return run_ops(arguments);
    case Command::Targets:
      return run_targets(arguments);
  }
}

std::optional<Failure> run_and_catch(const Strings& words) {
  try {
    const InterruptScope scope([] { return stop_signal != 0; });
    if (const std::optional<Arguments> arguments = parse_arguments(words)) run(*arguments);
    return std::nullopt;
  } catch (const std::exception&) {
    return current_failure();
  }
}

int exit_status(Status status) {
  const bool is_bad_request =
      status == Status::BadArgument || status == Status::BadFile || status == Status::WriteFailed;
  return is_bad_request ? 2 : 1;
}

const char* name_of(Status status) {
  constexpr std::array kNames = {"ok",    "unsupported", "usage",  "format",
                                 "write", "interrupted", "memory", "internal"};
  return kNames.at(static_cast<size_t>(status));
}

// Whatever a message quotes from a file, only its line breaks reach the terminal as they are.
std::string printable_lines(std::string_view text) {
  std::string lines;
  for (size_t end = text.find('\n'); end != std::string_view::npos; end = text.find('\n')) {
    lines += printable(text.substr(0, end)) + "\n";
    text.remove_prefix(end + 1);
  }
  return lines + printable(text);
}

void report(const Failure& failure, bool as_json) {
  print_error(printable_lines(failure.message));
  if (!as_json) return;
  try {
    print_json({{"ok", false},
                {"error", name_of(failure.status)},
                {"message", failure.message},
                {"refusals", to_json(failure.refusals)}});
  } catch (const WriteError&) {  // NOLINT(bugprone-empty-catch): standard error has the message
  }
}

int run_command(const Strings& words) {
  catch_signals();
  const std::optional<Failure> failure = run_and_catch(words);
  if (failure) report(*failure, std::ranges::count(words, "--json") != 0);
  // A shell stops its script only if the command dies of the signal.
  if (stop_signal != 0) std::raise(stop_signal);
  return failure ? exit_status(failure->status) : 0;
}

}  // namespace
}  // namespace opcast::cli

// jemalloc's settings. A large graph is millions of small blocks, which huge pages make quicker to
// reach.
// NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables)
const char* malloc_conf = "thp:always,narenas:1,oversize_threshold:0";

int main(int argc, char** argv) {
  return opcast::cli::run_command({argv + std::min(argc, 1), argv + argc});
}
