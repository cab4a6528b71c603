#include "api/python_process.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <system_error>
#include <thread>

#include "support/error.h"
#include "support/interrupt.h"

extern char** environ;  // NOLINT(readability-redundant-declaration): not every libc declares it

namespace opcast {
namespace {

// As `python -m MODULE`, but a missing package is not mistaken for a difference,
// and nothing is imported from the working folder, which may hold a stranger's download.
constexpr const char* kLauncher = R"(import sys
sys.path[:] = filter(None, sys.path)
import importlib.util, runpy
command, module = sys.argv.pop(1), sys.argv.pop(1)
if not getattr(importlib.util.find_spec("opcast"), "origin", None):
    print(f"error: {command} needs the opcast package, which {sys.executable} lacks;",
          "set OPCAST_PYTHON to a Python that has it", file=sys.stderr)
    sys.exit(2)
runpy.run_module(module, run_name="__main__", alter_sys=True)
)";

std::string find_python() {
  const char* chosen = std::getenv("OPCAST_PYTHON");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  std::error_code error;
  const std::filesystem::path command = std::filesystem::read_symlink("/proc/self/exe", error);
  for (const char* name : {"python", "python3"}) {
    const std::filesystem::path beside = command.parent_path() / name;
    if (!error && access(beside.c_str(), X_OK) == 0) return beside;
  }
  return "python3";
}

// Whether the process ended with status 0.
bool run_to_end(const std::string& task, std::vector<std::string> words) {
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  pid_t child = 0;
  if (const int error = posix_spawnp(&child, argv[0], nullptr, nullptr, argv.data(), environ)) {
    report_missing_python(task, words[0], error);
  }
  int status = 0;
  try {
    while (waitpid(child, &status, WNOHANG) == 0) {
      poll_interrupt();
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  } catch (const Interrupted&) {
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    throw;
  }
  poll_interrupt();
  return status == 0;
}

}  // namespace

std::vector<std::string> python_command_line(const std::string& task, const std::string& module) {
  return {find_python(), "-c", kLauncher, task, module};
}

void report_missing_python(const std::string& task, const std::string& python, int error_number) {
  throw UsageError(cat(task, " needs Python, and cannot run ", printable(python), ": ",
                       std::generic_category().message(error_number),
                       ". Set OPCAST_PYTHON to a Python that has opcast and onnxruntime"));
}

Calibrator python_calibrator(const std::string& data_path, bool shows_progress,
                             const std::string& bundle) {
  if (data_path.empty()) return {};
  if (std::error_code missing; !std::filesystem::is_regular_file(data_path, missing)) {
    throw FormatError(cat("cannot read ", printable(data_path), ": there is no such file"));
  }
  return [=](const std::string& onnx_path) {
    // The file holds the answer, or else the message of what went wrong.
    const std::string answer_path = onnx_path + ".answer";
    std::vector<std::string> words = python_command_line("--calibration", "opcast._run.calibrate");
    words.insert(words.end(), {data_path, onnx_path, answer_path,
                               shows_progress ? "progress" : "quiet", bundle});
    const bool succeeded = run_to_end("--calibration", std::move(words));
    std::ifstream file(answer_path, std::ios::binary);
    std::string answer(std::istreambuf_iterator<char>(file), {});
    if (succeeded) return answer;
    throw UsageError(answer.empty() ? "calibration's Python process failed" : printable(answer));
  };
}

}  // namespace opcast
