// What --json prints.
#pragma once

#include <string_view>
#include <vector>

#include "cli/graph_facts.h"
#include "support/diagnostics.h"
#include "support/json_text.h"

namespace opcast::cli {

// An empty text is null.
JsonText json_or_null(std::string_view text);

JsonText to_json(const Port& port);
JsonText to_json(const Counts& counts);
JsonText to_json(const Note& note);
JsonText to_json(const Refusal& refusal);

template <typename Item>
JsonText to_json(const std::vector<Item>& items) {
  return json_array_of(items, [](const Item& item) { return to_json(item); });
}

void print_json(const JsonFields& fields);

}  // namespace opcast::cli
