#include "support/diagnostics.h"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>
#include <utility>

namespace opcast {
namespace {

using Strings = std::vector<std::string>;

// One indented line for the source and one for the module, where they are known.
std::string describe_place(const Origin* origin) {
  std::string text;
  if (origin == nullptr) return text;
  if (!origin->file.empty()) {
    text += cat("\n    at ", printable(origin->file), ":", origin->line);
    if (!origin->code.empty()) text += cat(": ", printable(origin->code));
  } else if (!origin->code.empty()) {
    return cat("\n    at ", printable(origin->code));  // a node of an ONNX file
  }
  if (!origin->module.empty() || !origin->module_class.empty()) {
    text += cat("\n    in module ", origin->module.empty() ? "(root)" : printable(origin->module));
    if (!origin->module_class.empty()) text += cat(" (", printable(origin->module_class), ")");
  }
  return text;
}

// The line's number comes first, since it tells most places apart at once.
using SourceLine = std::tuple<int64_t, std::string_view, std::string_view>;

SourceLine source_line(const OriginPtr& origin) {
  return origin ? SourceLine(origin->line, origin->op, origin->file) : SourceLine();
}

// The layers of a model repeat one line many times, so each line is shown once.
std::string describe_all(const std::vector<Refusal>& refusals) {
  std::map<std::pair<SourceLine, std::string_view>, size_t> group_of;
  std::vector<std::pair<const Refusal*, Strings>> groups;
  for (const Refusal& refusal : refusals) {
    const std::pair key(source_line(refusal.origin), std::string_view(refusal.reason));
    const auto [place, is_new] = group_of.emplace(key, groups.size());
    if (is_new) {
      groups.emplace_back(&refusal, Strings());
    } else {
      const bool in_module = refusal.origin && !refusal.origin->module.empty();
      groups[place->second].second.push_back(in_module ? printable(refusal.origin->module)
                                                       : "(root)");
    }
  }
  std::string text = cat("the model cannot be compiled as asked (", refusals.size(),
                         refusals.size() == 1 ? " place):" : " places):");
  for (auto& [refusal, repeats] : groups) {
    text += "\n  " + to_string(*refusal);
    if (repeats.empty()) continue;
    text += cat("\n    and ", repeats.size(), " more like it, in ");
    repeats.erase(std::unique(repeats.begin(), repeats.end()), repeats.end());
    constexpr size_t kShown = 8;
    if (repeats.size() > kShown) {
      repeats.resize(kShown);
      repeats.emplace_back("...");
    }
    text += join(repeats, ", ");
  }
  return text;
}

}  // namespace

std::string to_string(NoteKind kind) {
  constexpr std::array kNames = {"precision", "overflow", "ambiguity", "capture", "state", "opset"};
  return kNames.at(static_cast<size_t>(kind));
}

std::string to_string(const Note& note) {
  const bool has_op = note.origin && !note.origin->op.empty();
  return cat(note.kind, ": ", has_op ? printable(note.origin->op) + ": " : "",
             printable(note.message), describe_place(note.origin.get()));
}

std::string to_string(const Refusal& refusal) {
  std::string text = refusal.origin ? printable(refusal.origin->op) : "";
  if (!refusal.types.empty()) {
    text += cat(text.empty() ? "an operation on (" : "(", printable(refusal.types), ")");
  }
  if (!text.empty()) text += ": ";
  text += printable(refusal.reason) + describe_place(refusal.origin.get());
  if (!refusal.advice.empty()) text += "\n    help: " + printable(refusal.advice);
  return text;
}

UnsupportedError::UnsupportedError(std::vector<Refusal> refusals)
    : Error(describe_all(refusals)), refusals_(std::move(refusals)) {}

void Diagnostics::note(NoteKind kind, std::string message, OriginPtr origin) {
  const SourceLine line = source_line(origin);
  const bool is_repeat = std::ranges::any_of(notes, [&](const Note& other) {
    return source_line(other.origin) == line && other.message == message;
  });
  if (!is_repeat) notes.push_back({kind, std::move(message), std::move(origin)});
}

void Diagnostics::refuse(Refusal refusal) {
  // One call can turn into several nodes that fail alike.
  const bool is_repeat = !refusals.empty() && refusals.back().origin == refusal.origin &&
                         refusals.back().reason == refusal.reason;
  if (!is_repeat) refusals.push_back(std::move(refusal));
}

void Diagnostics::throw_if_refused() const {
  std::vector<Refusal> all = refusals;
  if (strict) {
    for (const Note& note : notes) {
      all.push_back({note.origin, "", cat(note.kind, ": ", note.message),
                     "turn off strict to accept this as a note"});
    }
  }
  if (!all.empty()) throw UnsupportedError(std::move(all));
}

}  // namespace opcast
