#include "support/text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>

#include "support/scan.h"

namespace opcast {
namespace {

// The length of the well-formed UTF-8 character at the start of `text`, or 0.
size_t character_length(std::string_view text) {
  const auto byte = [&](size_t i) { return static_cast<unsigned char>(text[i]); };
  const unsigned lead = byte(0);
  if (lead < 0x80) return 1;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  if (text.size() < length) return 0;
  unsigned code = lead & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xc0U) != 0x80) return 0;
    code = (code << 6U) | (byte(i) & 0x3fU);
  }
  const bool overlong = code < (length == 3 ? 0x800U : length == 4 ? 0x10000U : 0x80U);
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return overlong || surrogate || code > 0x10ffff ? 0 : length;
}

// Writes control characters and stray bytes as `prefix` and two hex digits, and puts a backslash
// before each of `special`.
std::string escape(std::string_view text, std::string_view prefix, std::string_view special) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  const auto is_plain = [&](char letter) {
    return letter >= ' ' && letter <= '~' && std::ranges::find(special, letter) == special.end();
  };
  if (std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string out;
  while (!text.empty()) {
    const size_t length = character_length(text);
    const auto first = static_cast<unsigned char>(text[0]);
    const bool c1_control =
        length == 2 && first == 0xc2 && static_cast<unsigned char>(text[1]) < 0xa0;
    if (length == 0 || first < 0x20 || first == 0x7f || c1_control) {
      const unsigned code = c1_control ? static_cast<unsigned char>(text[1]) : first;
      out.append(prefix).append({kDigits[code >> 4U], kDigits[code & 15U]});
    } else {
      if (special.find(text[0]) != std::string_view::npos) out += '\\';
      out.append(text.substr(0, length));
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return out;
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (lowercase(letter) == lowercase(b[j - 1]) ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string to_string(double number) {
  std::array<char, 32> buffer{};
  return {buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), number).ptr};
}

std::string printable(std::string_view text) { return escape(text, "\\x", ""); }

std::string as_utf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const size_t length = character_length(bytes);
    const auto first = static_cast<unsigned char>(bytes[0]);
    text.append(bytes.substr(0, length));
    if (length == 0)
      text.append({static_cast<char>(0xc0U | (first >> 6U)), static_cast<char>(first & 0xbfU)});
    bytes.remove_prefix(std::max<size_t>(length, 1));
  }
  return text;
}

std::string in_quotes(std::string_view text) { return '"' + escape(text, "\\u00", "\"\\") + '"'; }

std::string closest_match(std::string_view word, const std::vector<std::string>& candidates) {
  std::string best;
  size_t limit = std::min(std::max<size_t>(2, word.size() / 3) + 1, word.size());
  for (const std::string& candidate : candidates) {
    const size_t distance = edit_distance(word, candidate);
    if (distance < limit) {
      limit = distance;
      best = candidate;
    }
  }
  return best;
}

}  // namespace opcast
