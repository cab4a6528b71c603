// Hands a command that is written in Python over to an interpreter.
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "cli/commands.h"

namespace opcast::cli {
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

}  // namespace

void run_in_python(const Arguments& arguments) {
  const PythonCommand& command = *arguments.python_command;
  Strings words = {find_python(), "-c", kLauncher, command.name, command.module};
  words.insert(words.end(), arguments.forwarded.begin(), arguments.forwarded.end());
  std::vector<char*> argv;
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  execvp(argv[0], argv.data());
  const std::string cause = std::generic_category().message(errno);
  throw UsageError(cat(command.name, " needs Python, and cannot run ", printable(words[0]), ": ",
                       cause, ". Set OPCAST_PYTHON to a Python that has opcast and onnxruntime"));
}

}  // namespace opcast::cli
