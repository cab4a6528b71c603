// Taking text apart, whatever the locale.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>

namespace opcast {

inline bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
inline bool is_capital(char letter) { return letter >= 'A' && letter <= 'Z'; }

inline char lowercase(char letter) {
  return is_capital(letter) ? static_cast<char>(letter - 'A' + 'a') : letter;
}

inline std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = lowercase(letter);
  return lower;
}

inline std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpaces);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpaces) - first + 1);
}

// Nothing unless the number takes up all of the text.
template <typename Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace opcast
