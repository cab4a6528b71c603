// Writing JSON. Values are serialised as they are built, so the type cannot hold malformed text.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace opcast {

class JsonText;
using JsonItems = std::vector<JsonText>;
using JsonFields = std::vector<std::pair<std::string, JsonText>>;

// It is all ASCII, so that a user's text in it cannot drive a terminal.
class JsonText {
 public:
  JsonText() = default;  // null

  // NOLINTBEGIN(google-explicit-constructor)
  JsonText(bool value);
  JsonText(int64_t value);
  template <std::integral T>
  JsonText(T value) : JsonText(static_cast<int64_t>(value)) {}
  JsonText(double value);  // null unless it is finite
  JsonText(std::string_view text);
  JsonText(const std::string& text) : JsonText(std::string_view(text)) {}
  JsonText(const char* text) : JsonText(std::string_view(text)) {}
  template <typename T>
  JsonText(const std::optional<T>& value) : JsonText(value ? JsonText(*value) : JsonText()) {}
  // NOLINTEND(google-explicit-constructor)

  // Takes back what `text()` gave, after it has been stored as a string.
  static JsonText restored(std::string text);
  const std::string& text() const { return text_; }

 private:
  std::string text_ = "null";
};

JsonText json_object(const JsonFields& fields);
JsonText json_array(const JsonItems& items);

// An array of `encode(item)` for each item.
template <typename Range, typename Encode = std::identity>
JsonText json_array_of(const Range& items, const Encode& encode = {}) {
  JsonItems encoded;
  for (const auto& item : items) encoded.emplace_back(encode(item));
  return json_array(encoded);
}

}  // namespace opcast
