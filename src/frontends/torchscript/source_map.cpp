#include "frontends/torchscript/source_map.h"

#include <algorithm>
#include <charconv>
#include <string_view>

#include "support/error.h"

namespace opcast::script {
namespace {

constexpr size_t kMaxSourceBytes = 1 << 20;

// A trace records a stack, innermost first, as lines of "file(12): function".
std::optional<Place> place_in_stack(std::string_view stack) {
  std::optional<Place> innermost;
  while (!stack.empty()) {
    const std::string_view frame = stack.substr(0, stack.find('\n'));
    stack.remove_prefix(std::min(stack.size(), frame.size() + 1));
    const size_t close = frame.rfind("): ");
    const size_t open = frame.rfind('(', close);
    if (close == std::string_view::npos || open == std::string_view::npos) break;
    Place place{std::string(frame.substr(0, open)), 0, {}};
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

std::string SourceMap::text_of(const Pickled& text) const {
  if (strings_ == nullptr) return text.text.substr(0, kMaxSourceBytes);
  const auto lookup = [&](const Pickled& index) {
    const auto position = static_cast<size_t>(index.integer);
    return position < strings_->items.size() ? std::string_view(strings_->items[position]->text)
                                             : std::string_view();
  };
  if (text.kind == Pickled::Kind::Int) return std::string(lookup(text).substr(0, kMaxSourceBytes));
  std::string joined;
  for (const Pickled* index : text.items) {
    joined += lookup(*index).substr(0, kMaxSourceBytes - joined.size());
  }
  return joined;
}

Place SourceMap::resolve(const Range& range) const {
  const std::string text = text_of(*range.source->items[0]);
  if (const std::optional<Place> traced = place_in_stack(text)) return *traced;
  const auto start = static_cast<size_t>(range.start);
  const int64_t first_line = range.source->items[2]->integer;
  if (start >= text.size() || first_line < 0 || first_line > INT32_MAX) return {};
  const size_t begin = text.find_first_not_of(" \t", text.rfind('\n', start) + 1);
  if (begin == std::string::npos) return {};
  return {text_of(*range.source->items[1]),
          first_line + std::count(text.begin(), text.begin() + range.start, '\n'),
          text.substr(begin, std::min<size_t>(text.find('\n', begin) - begin, 200))};
}

}  // namespace opcast::script
