#include "targets/release.h"

#include <charconv>
#include <vector>

#include "support/text.h"
#include "targets/table_text.h"

namespace opcast {

std::optional<Release> Release::parse(std::string_view text) {
  std::vector<int> numbers;
  for (const std::string_view word : split_text(text, '.')) {
    const char* last = word.data() + word.size();
    const auto [end, error] =
        std::from_chars(word.data(), word.data() + word.size(), numbers.emplace_back());
    if (error != std::errc() || end != last || numbers.back() < 0) return std::nullopt;
  }
  if (numbers.empty()) return std::nullopt;
  return Release{numbers[0], numbers.size() > 1 ? numbers[1] : 0};
}

std::string to_string(Release release) { return cat(release.major, ".", release.minor); }

}  // namespace opcast
