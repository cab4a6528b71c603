#include "precision/kept_modules.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>

namespace opcast {
namespace {

// Smaller constants with equal contents are merged, so their names say nothing of their users.
constexpr uint64_t kLargestMergedBytes = 4096;

// "/a/b.0/c" gives "a", "a.b", "a.b.0" and "a.b.0.c".
void add_with_parents(std::string path, Strings& paths) {
  std::ranges::replace(path, '/', '.');
  path.erase(0, path.find_first_not_of('.'));
  for (size_t end = path.find('.'); end != std::string::npos; end = path.find('.', end + 1)) {
    paths.push_back(path.substr(0, end));
  }
  if (!path.empty()) paths.push_back(std::move(path));
}

Strings paths_of(const Node& node) {
  Strings paths;
  const bool knows_module = node.origin && !node.origin->module.empty();
  if (node.origin) add_with_parents(knows_module ? node.origin->module : node.origin->name, paths);
  for (const Value input : node.inputs) {
    if (!input || input.constant() == nullptr) continue;
    if (!knows_module || input.constant()->bytes() > kLargestMergedBytes) {
      add_with_parents(input->name, paths);
    }
  }
  return paths;
}

bool matches(std::string pattern, const std::string& path) {
  std::ranges::replace(pattern, '/', '.');
  pattern.erase(0, pattern.find_first_not_of('.'));
  return pattern == path || fnmatch(pattern.c_str(), path.c_str(), 0) == 0;
}

}  // namespace

bool is_kept(const Node& node, const Strings& patterns) {
  if (patterns.empty() || node.op == Op::Constant) return false;
  return std::ranges::any_of(paths_of(node), [&](const std::string& path) {
    return std::ranges::any_of(patterns, [&](const auto& each) { return matches(each, path); });
  });
}

void check_patterns_match(const Graph& graph, const Strings& patterns) {
  if (patterns.empty()) return;
  std::set<std::string> paths;
  for_each_node(graph.body, [&](const Node& node) {
    for (std::string& path : paths_of(node)) paths.insert(std::move(path));
  });
  for (const std::string& pattern : patterns) {
    const auto is_match = [&](const std::string& path) { return matches(pattern, path); };
    if (std::ranges::any_of(paths, is_match)) continue;
    const auto inner = std::ranges::find_if(
        paths, [&](const std::string& path) { return matches("*." + pattern, path); });
    const std::string near = inner != paths.end()
                                 ? "*." + pattern
                                 : closest_match(pattern, {paths.begin(), paths.end()});
    throw UsageError(printable(cat("--keep-precision '", pattern, "' matches no module",
                                   near.empty() ? "" : cat("; did you mean '", near, "'?"))));
  }
}

}  // namespace opcast
