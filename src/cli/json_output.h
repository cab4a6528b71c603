// What --json prints. Each function returns JSON text.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cli/graph_facts.h"
#include "support/diagnostics.h"

namespace opcast::cli {

// Keys, and values that are JSON already.
using JsonFields = std::vector<std::pair<std::string, std::string>>;

std::string json_object(const JsonFields& fields);
std::string json_or_null(std::optional<int> number);
// An empty text is null.
std::string json_or_null(std::string_view text);
inline std::string json_bool(bool value) { return value ? "true" : "false"; }

std::string to_json(const std::string& text);
std::string to_json(const Port& port);
std::string to_json(const Counts& counts);
std::string to_json(const Note& note);
std::string to_json(const Refusal& refusal);

template <typename Item>
std::string to_json(const std::vector<Item>& items) {
  std::vector<std::string> texts;
  texts.reserve(items.size());
  for (const Item& item : items) texts.push_back(to_json(item));
  return to_string(texts);
}

void print_json(const JsonFields& fields);

}  // namespace opcast::cli
