// Strings, which exist only at compile time.
#include <algorithm>
#include <cctype>
#include <charconv>

#include "frontends/torchscript/builtins.h"
#include "frontends/torchscript/lists.h"

namespace opcast::script {
namespace {

std::string as_text(Machine& machine, const Datum& datum) {
  const Machine::Descent descent(machine);
  if (datum.is_string()) return datum.text();
  if (datum.is_none()) return "None";
  if (datum.is(Arg::Kind::Bool)) return datum.arg().boolean() ? "True" : "False";
  if (datum.is(Arg::Kind::Int) && datum.arg().is_constant_number()) {
    return to_string(datum.arg().integer());
  }
  const Cell* list = machine.cell_of(datum, Cell::Kind::List);
  if (list == nullptr || !list->has_known_items()) return std::string(kUnknownText);
  Strings items;
  for (const Datum& item : list->items) items.push_back(as_text(machine, item));
  return cat("[", join(items, ", "), "]");
}

std::string formatted(const Invocation& call, std::string_view hole) {
  const std::string& pattern = call[0].text();
  std::string text;
  size_t from = 0;
  for (size_t i = 1; i < call.size(); ++i) {
    const size_t at = pattern.find(hole, from);
    if (at == std::string::npos) break;
    text += pattern.substr(from, at - from) + as_text(call.machine, call[i]);
    from = std::min(at + 2, pattern.size());
  }
  return text + pattern.substr(from);
}

Strings split(const Invocation& call, size_t arguments) {
  const std::string& text = call[0].known_text();
  require(call.size() == arguments && !call[1].known_text().empty(),
          "this needs a text to look for, and no limit");
  Strings parts;
  size_t from = 0;
  for (size_t at = 0; (at = text.find(call[1].text(), from)) != std::string::npos;) {
    parts.emplace_back(text.substr(from, at - from));
    from = at + call[1].text().size();
  }
  parts.emplace_back(text.substr(from));
  return parts;
}

Datum list_of(Machine& machine, const Strings& texts) {
  Data items;
  for (const std::string& text : texts) items.emplace_back(text);
  return machine.list(std::move(items));
}

// TorchScript's strings are indexed by byte.
Datum letters(const Invocation& call) {
  Strings all;
  call.machine.spend(call[0].text().size());
  for (const char letter : call[0].known_text()) all.emplace_back(1, letter);
  return list_of(call.machine, all);
}

std::string joined(Machine& machine, const Datum& list, const std::string& separator) {
  Strings parts;
  for (const Datum& part : machine.items(list)) {
    machine.spend((part.text().size() + separator.size()) / 16);
    parts.push_back(part.text());
  }
  return join(parts, separator);
}

std::string stripped(const Invocation& call) {
  const std::string unwanted = call.optional(1, "chars").arg().value_or(" \n\t\f\v").string();
  std::string text = call[0].known_text();
  if (call.name != "lstrip") text.erase(text.find_last_not_of(unwanted) + 1);
  if (call.name != "rstrip") text.erase(0, text.find_first_not_of(unwanted));
  return text;
}

template <typename Number>
Arg parsed(const Invocation& call) {
  const std::string& text = call[0].known_text();
  Number number{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  if (error != std::errc() || stop != end) decline(cat(text, " is not a number"));
  return number;
}

std::optional<Datum> text_result(const Invocation& call) {
  if (call.name == "format") return Arg(formatted(call, "{}"));
  if (call.name == "percentFormat") return Arg(formatted(call, "%"));
  if (call.name == "add") return Arg(call[0].text() + call[1].text());
  if (call.name == "type") return call[0];
  Machine& machine = call.machine;
  if (call.name == "join") return Arg(joined(machine, call[1], call[0].text()));
  if (call.name == "replace")
    return Arg(joined(machine, list_of(machine, split(call, 3)), call[2].text()));
  if (call.is({"strip", "lstrip", "rstrip"})) return Arg(stripped(call));
  if (call.name == "__getitem__") return item_at(machine, letters(call), call[1].arg().dim());
  if (call.name == "slice") return Arg(joined(machine, call.with(0, letters(call)), ""));
  if (!call.is({"lower", "upper"})) return std::nullopt;
  std::string text = call[0].text();
  for (char& letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    letter = static_cast<char>(call.name == "lower" ? std::tolower(code) : std::toupper(code));
  }
  return Arg(std::move(text));
}

}  // namespace

std::optional<Datum> call_on_text(const Invocation& call) {
  if (call.name == "str") return Arg(as_text(call.machine, call[0]));
  if (call.size() == 0 || !call[0].is_string()) return std::nullopt;
  for (const Datum& argument : call.arguments) {
    if (argument.is_string()) call.machine.spend(argument.text().size() / 16);
  }
  if (std::optional<Datum> text = text_result(call)) return text;
  if (call.name == "len") return Arg(static_cast<int64_t>(call[0].known_text().size()));
  if (call.name == "split") return list_of(call.machine, split(call, 2));
  if (call.name == "list") return letters(call);
  if (call.name == "ord" && call[0].text().size() == 1)
    return Arg(static_cast<unsigned char>(call[0].text()[0]));
  if (call.name == "int") return parsed<int64_t>(call);
  if (call.name == "float") return parsed<double>(call);
  if (call.size() != 2 || !call[1].is_string()) return std::nullopt;
  if (call.name == "startswith") return Arg(call[0].known_text().starts_with(call[1].known_text()));
  if (call.name == "endswith") return Arg(call[0].known_text().ends_with(call[1].known_text()));
  if (call.name == "find")
    return Arg(static_cast<int64_t>(call[0].known_text().find(call[1].known_text())));
  if (call.name == "__contains__") {
    return Arg(call[0].known_text().find(call[1].known_text()) != std::string::npos);
  }
  return std::nullopt;
}

}  // namespace opcast::script
