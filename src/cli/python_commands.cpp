// Hands a command that is written in Python over to an interpreter.
#include <unistd.h>

#include <cerrno>

#include "api/python_process.h"
#include "cli/commands.h"

namespace opcast::cli {

void run_in_python(const Arguments& arguments) {
  const PythonCommand& command = *arguments.python_command;
  Strings words = python_command_line(command.name, command.module);
  words.insert(words.end(), arguments.forwarded.begin(), arguments.forwarded.end());
  std::vector<char*> argv;
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  execvp(argv[0], argv.data());
  report_missing_python(command.name, words[0], errno);
}

}  // namespace opcast::cli
