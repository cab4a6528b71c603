// Building messages from pieces.
#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <vector>

namespace opcast {

inline std::string to_string(std::string_view text) { return std::string(text); }
inline std::string to_string(const std::string& text) { return text; }
inline std::string to_string(const char* text) { return text; }
inline std::string to_string(char letter) { return {letter}; }
// The shortest text that reads back as the same number.
std::string to_string(double number);
template <std::integral T>
std::string to_string(T number) {
  return std::to_string(number);
}

template <typename Range>
std::string join(const Range& items, std::string_view separator);

template <typename T>
std::string to_string(const std::vector<T>& items) {
  return "[" + join(items, ",") + "]";
}

template <typename Range>
std::string join(const Range& items, std::string_view separator) {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text.append(before).append(to_string(item));
    before = separator;
  }
  return text;
}

// Concatenates anything that has a `to_string`.
template <typename... Pieces>
std::string cat(const Pieces&... pieces) {
  std::string text;
  (text.append(to_string(pieces)), ...);
  return text;
}

// Escapes control characters and invalid UTF-8, so that a user's text cannot drive a terminal.
std::string printable(std::string_view text);

// Reads each byte that is not a part of a UTF-8 character as Latin-1.
std::string as_utf8(std::string_view bytes);

// A string literal of the IR's text form.
std::string in_quotes(std::string_view text);

// The candidate that `word` is most likely a misspelling of, or empty.
std::string closest_match(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace opcast
