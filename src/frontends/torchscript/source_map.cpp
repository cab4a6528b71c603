#include "frontends/torchscript/source_map.h"

#include <algorithm>
#include <charconv>
#include <string_view>
#include <utility>

#include "support/error.h"
#include "support/scan.h"

namespace opcast::script {
namespace {

// A short record can name one long text any number of times. Past these, lines are lost.
constexpr size_t kMaxSourceBytes = 1 << 22;
constexpr size_t kMaxNameBytes = 4096;
constexpr size_t kMaxBytesRead = 1 << 26;

// A trace records a stack, innermost first, as lines of "file(12): function".
std::optional<Place> place_in_stack(std::string_view stack) {
  std::optional<Place> innermost;
  while (!stack.empty()) {
    const std::string_view frame = stack.substr(0, stack.find('\n'));
    stack.remove_prefix(std::min(stack.size(), frame.size() + 1));
    const size_t close = frame.rfind("): ");
    const size_t open = frame.rfind('(', close);
    if (close == std::string_view::npos || open == std::string_view::npos) break;
    Place place{std::string(frame.substr(0, std::min(open, kMaxNameBytes))), 0, {}};
    const char* end = frame.data() + close;
    if (std::from_chars(frame.data() + open + 1, end, place.line).ptr != end) break;
    if (place.line == 0) break;
    if (!place.is_inside_torch()) return place;
    if (!innermost) innermost = place;
  }
  return innermost;
}

}  // namespace

bool Place::is_inside_torch() const {
  return file.starts_with("torch/") || file.find("/torch/") != std::string::npos;
}

SourceMap::SourceMap(const Archive& archive, const std::string& code_record) {
  const std::string name = code_record + ".debug_pkl";
  if (!archive.contains(name)) return;
  try {
    record_ = parse_pickle(archive.read(name));
  } catch (const FormatError&) {
    return;
  }
  const Pickled* entries = record_.get();
  if (entries->items.size() == 3 && entries->items[0]->kind == Pickled::Kind::String) {
    strings_ = entries->items[1];
    entries = entries->items[2];
  }
  for (const Pickled* entry : entries->items) {
    if (entry->items.size() < 2 || entry->items[1]->items.size() < 2) continue;
    const std::vector<const Pickled*>& range = entry->items[1]->items;
    if (range[0]->items.size() < 3) continue;
    ranges_[static_cast<size_t>(entry->items[0]->integer)] = {range[0], range[1]->integer, {}};
  }
}

const Place* SourceMap::find(size_t offset) {
  auto after = ranges_.upper_bound(offset);
  if (after == ranges_.begin()) return nullptr;
  Range& range = (--after)->second;
  if (!range.place) range.place = resolve(range);
  return range.place->file.empty() ? nullptr : &*range.place;
}

std::string SourceMap::text_of(const Pickled& text) {
  std::string joined;
  const auto append = [&](const Pickled& piece) {
    const auto index = static_cast<size_t>(piece.integer);
    if (strings_ != nullptr && index >= strings_->items.size()) return;
    const std::string& part = strings_ != nullptr ? strings_->items[index]->text : piece.text;
    joined.append(part, 0, kMaxSourceBytes - joined.size());
  };
  if (bytes_read_ > kMaxBytesRead) return joined;
  if (strings_ == nullptr || text.kind == Pickled::Kind::Int) append(text);
  for (const Pickled* piece : text.items) append(*piece);
  bytes_read_ += joined.size() + text.items.size();
  return joined;
}

const SourceMap::Source& SourceMap::source_of(const Pickled& source) {
  const auto [entry, is_new] = sources_.try_emplace(&source);
  Source& known = entry->second;
  if (!is_new) return known;
  std::string text = text_of(*source.items[0]);
  known.traced = place_in_stack(text);
  if (known.traced) return known;
  known.file = text_of(*source.items[1]).substr(0, kMaxNameBytes);
  known.line_starts = {0};
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\n') known.line_starts.push_back(i + 1);
  }
  known.text = std::move(text);
  return known;
}

Place SourceMap::resolve(const Range& range) {
  constexpr size_t kShownBytes = 200;
  const Source& source = source_of(*range.source);
  if (source.traced) return *source.traced;
  const auto start = static_cast<size_t>(range.start);
  const int64_t first_line = range.source->items[2]->integer;
  if (start >= source.text.size() || first_line < 0 || first_line > INT32_MAX) return {};
  const auto line = std::ranges::upper_bound(source.line_starts, start) - 1;
  const std::string_view rest = std::string_view(source.text).substr(*line, 2 * kShownBytes);
  return {source.file, first_line + (line - source.line_starts.begin()),
          std::string(trimmed(rest.substr(0, rest.find('\n'))).substr(0, kShownBytes))};
}

}  // namespace opcast::script
