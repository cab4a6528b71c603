#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "cli/commands.h"

namespace opcast::cli {
namespace {

// As `python -m opcast._verify.command`, but a missing package is not mistaken for a difference,
// and nothing is imported from the working folder, which may hold a stranger's download.
constexpr const char* kLauncher = R"(import sys
sys.path[:] = filter(None, sys.path)
import importlib.util, runpy
if not getattr(importlib.util.find_spec("opcast"), "origin", None):
    print(f"error: verify needs the opcast package, which {sys.executable} lacks;",
          "set OPCAST_PYTHON to a Python that has it", file=sys.stderr)
    sys.exit(2)
runpy.run_module("opcast._verify.command", run_name="__main__", alter_sys=True)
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

}  // namespace

void run_verify(const Arguments& arguments) {
  Strings words = {find_python(), "-c", kLauncher};
  words.insert(words.end(), arguments.forwarded.begin(), arguments.forwarded.end());
  std::vector<char*> argv;
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  execvp(argv[0], argv.data());
  const std::string cause = std::generic_category().message(errno);
  throw UsageError(cat("verify needs Python, and cannot run ", printable(words[0]), ": ", cause,
                       ". Set OPCAST_PYTHON to a Python that has opcast and onnxruntime"));
}

}  // namespace opcast::cli
