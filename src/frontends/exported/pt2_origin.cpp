#include "frontends/exported/pt2_origin.h"

#include <algorithm>
#include <string_view>

#include "support/scan.h"

namespace opcast {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

// Removes the text up to `separator`, and the separator, and returns the former.
std::string_view take(std::string_view& text, std::string_view separator) {
  const size_t at = text.find(separator);
  const std::string_view taken = text.substr(0, at);
  text.remove_prefix(at == kNowhere ? text.size() : at + separator.size());
  return taken;
}

std::string_view unindented(std::string_view line) {
  return line.substr(std::min(line.find_first_not_of(' '), line.size()));
}

bool is_pytorchs(std::string_view file) {
  if (file.starts_with('<')) {
    return !file.starts_with("<stdin") && !file.starts_with("<string") &&
           !file.starts_with("<ipython");
  }
  return file.starts_with("torch/") || file.find("-packages/torch/") != kNowhere ||
         file.find("-packages\\torch\\") != kNowhere || file.find("/torch/nn/") != kNowhere;
}

// The user's innermost frame or, in a model made only of PyTorch's layers, the innermost.
void read_stack_trace(std::string_view trace, Origin& origin) {
  constexpr std::string_view kFrame = "File \"";
  bool found_users = false;
  bool code_follows = false;
  while (!trace.empty()) {
    std::string_view line = unindented(take(trace, "\n"));
    if (!line.starts_with(kFrame)) {
      if (code_follows) origin.code = line;
      code_follows = false;
      continue;
    }
    line.remove_prefix(kFrame.size());
    const std::string_view file = take(line, "\", line ");
    code_follows = !found_users || !is_pytorchs(file);
    if (!code_follows) continue;
    found_users = !is_pytorchs(file);
    origin.file = file;
    origin.line = parse_number<int64_t>(take(line, ",")).value_or(0);
    origin.code.clear();
  }
}

// The oldest files spell a path as Python: getattr(L['self'].features, '0').
std::string dotted_path(std::string_view python) {
  std::string path;
  if (python.find("L['self']") == kNowhere) return std::string(python);
  take(python, "L['self']");
  for (const char letter : python) {
    if (letter == ',' || letter == '[' || letter == '.') {
      if (!path.empty()) path += '.';
    } else if (std::string_view("') ]").find(letter) == kNowhere) {
      path += letter;
    }
  }
  return path;
}

// Entries are "key,path,class", or "key:(path,class)" up to torch 2.2.
void read_module_stack(std::string_view stack, Origin& origin) {
  std::string_view entry = stack.substr(stack.rfind(';') + 1);
  const bool is_old = entry.ends_with(')');
  if (is_old) entry.remove_suffix(1);
  take(entry, is_old ? ":(" : ",");
  const size_t comma = entry.rfind(',');
  if (comma == kNowhere) return;
  origin.module = dotted_path(entry.substr(0, comma));
  origin.module_class = entry.substr(comma + 1);
}

}  // namespace

Origin pt2_origin(Json metadata) {
  Origin origin;
  if (const Json trace = metadata.find("stack_trace")) read_stack_trace(trace.view(), origin);
  if (const Json stack = metadata.find("nn_module_stack")) read_module_stack(stack.view(), origin);
  return origin;
}

}  // namespace opcast
