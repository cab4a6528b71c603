// JSON as Python writes it, with checked access: a wrong type or a missing field is a FormatError.
#pragma once

#include <cstdint>
#include <memory_resource>
#include <string>
#include <string_view>
#include <vector>

namespace opcast {

struct JsonValue;

// A view into a JsonDocument. An absent field and null are alike: false, and an empty container.
class Json {
 public:
  Json() = default;
  Json(const JsonValue* value, std::string_view key);

  explicit operator bool() const { return value_ != nullptr; }
  // The name of the field that holds it.
  std::string_view key() const { return key_; }
  bool is_bool() const;
  bool is_integer() const;
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;

  Json find(std::string_view key) const;
  Json operator[](std::string_view key) const;
  std::vector<Json> items() const;
  // Without those that are null.
  std::vector<Json> members() const;
  // The one member of a tagged union; its key is the tag.
  Json alternative() const;

  bool boolean() const;
  int64_t integer() const;
  // Also takes the strings "Infinity", "-Infinity" and "NaN".
  double real() const;
  std::string_view view() const;
  std::string string() const { return std::string(view()); }

 private:
  [[noreturn]] void expected(const char* what) const;

  const JsonValue* value_ = nullptr;
  std::string_view key_;
};

class JsonDocument {
 public:
  // Takes bare Infinity and NaN too. Throws FormatError, which calls the text `label`.
  JsonDocument(std::string text, std::string_view label);
  JsonDocument(const JsonDocument&) = delete;
  JsonDocument& operator=(const JsonDocument&) = delete;

  Json root() const;

 private:
  std::string text_;  // holds the document's strings
  std::pmr::monotonic_buffer_resource memory_;
  const JsonValue* root_ = nullptr;
};

}  // namespace opcast
