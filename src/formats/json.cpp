#include "formats/json.h"

#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "formats/limits.h"
#include "support/error.h"
#include "support/interrupt.h"
#include "support/scan.h"

namespace opcast {

// RapidJSON's own document crashes when memory runs out, so only its parser is used.
struct JsonValue {
  enum class Kind : uint8_t { Null, Bool, Integer, Real, String, Array, Object };
  Kind kind = Kind::Null;
  uint32_t size = 0;  // of `text` or `children`
  union {
    int64_t integer = 0;
    double real;
    const char* text;
    const JsonValue* children;  // of an object, each key and then its value
  };
};

namespace {

using Kind = JsonValue::Kind;

constexpr size_t kMostItems = limits::kJsonValues / 10;

std::string_view text_of(const JsonValue& value) { return {value.text, value.size}; }

std::span<const JsonValue> children_of(const JsonValue& value) {
  return {value.children, value.size};
}

// Builds the values within the limits. It converts numbers itself, as RapidJSON may round them
// badly. NOLINTBEGIN(readability-identifier-naming): RapidJSON's handler interface
class Filler : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Filler> {
 public:
  using Size = rapidjson::SizeType;
  explicit Filler(std::pmr::memory_resource& memory) : allocator_(&memory) {}

  bool Null() { return push({}); }
  bool Bool(bool value) { return push({.kind = Kind::Bool, .integer = value ? 1 : 0}); }
  bool String(const char* text, Size size, bool /*copy*/) {
    return push({.kind = Kind::String, .size = size, .text = text});
  }
  bool RawNumber(const char* text, Size size, bool /*copy*/) {
    if (const auto integer = parse_number<int64_t>({text, size})) {
      return push({.kind = Kind::Integer, .integer = *integer});
    }
    const std::optional<double> real = parse_number<double>({text, size});
    return real && push({.kind = Kind::Real, .real = *real});
  }
  bool StartObject() { return ++depth_ <= limits::kNesting; }
  bool StartArray() { return ++depth_ <= limits::kNesting; }
  bool EndObject(Size size) { return leave(Kind::Object, 2 * size); }
  bool EndArray(Size size) { return leave(Kind::Array, size); }

  // Moves the last `count` values to where they stay.
  const JsonValue* settle(size_t count) {
    JsonValue* values = allocator_.allocate(count);
    std::uninitialized_copy_n(pending_.end() - static_cast<ptrdiff_t>(count), count, values);
    pending_.resize(pending_.size() - count);
    return values;
  }

 private:
  bool push(const JsonValue& value) {
    if (++values_ % 4096 == 0) poll_interrupt();
    pending_.push_back(value);
    return values_ <= limits::kJsonValues && pending_.size() <= kMostItems;
  }
  bool leave(Kind kind, Size size) {
    --depth_;
    return push({.kind = kind, .size = size, .children = settle(size)});
  }

  std::pmr::polymorphic_allocator<JsonValue> allocator_;
  std::vector<JsonValue> pending_;  // the children of the lists and objects that are open
  size_t values_ = 0;
  size_t depth_ = 0;
};
// NOLINTEND(readability-identifier-naming)

}  // namespace

JsonDocument::JsonDocument(std::string text, std::string_view label) : text_(std::move(text)) {
  constexpr unsigned kFlags = rapidjson::kParseInsituFlag | rapidjson::kParseNanAndInfFlag |
                              rapidjson::kParseNumbersAsStringsFlag;
  rapidjson::InsituStringStream stream(text_.data());
  Filler filler(memory_);
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, filler);
  if (result.Code() == rapidjson::kParseErrorTermination) {
    throw FormatError(cat(printable(label), " is past the limit of ", limits::kNesting, " levels, ",
                          limits::kJsonValues, " values, ", kMostItems,
                          " items in a list or a double's range"));
  }
  if (result.IsError()) {
    throw FormatError(cat(printable(label), " is damaged at byte ", result.Offset(), ": ",
                          rapidjson::GetParseError_En(result.Code())));
  }
  root_ = filler.settle(1);
}

Json JsonDocument::root() const { return {root_, "the top level"}; }

Json::Json(const JsonValue* value, std::string_view key)
    : value_(value != nullptr && value->kind == Kind::Null ? nullptr : value), key_(key) {}

void Json::expected(const char* what) const {
  throw FormatError(cat("the archive's JSON is malformed: '", printable(key_), "' is not ", what));
}

bool Json::is_bool() const { return value_ != nullptr && value_->kind == Kind::Bool; }
bool Json::is_integer() const { return value_ != nullptr && value_->kind == Kind::Integer; }
bool Json::is_string() const { return value_ != nullptr && value_->kind == Kind::String; }
bool Json::is_array() const { return value_ != nullptr && value_->kind == Kind::Array; }
bool Json::is_object() const { return value_ != nullptr && value_->kind == Kind::Object; }

Json Json::find(std::string_view key) const {
  if (value_ == nullptr) return {};
  if (!is_object()) expected("an object");
  const auto fields = children_of(*value_);
  for (size_t i = 0; i < fields.size(); i += 2) {
    if (text_of(fields[i]) == key) return {&fields[i + 1], text_of(fields[i])};
  }
  return {};
}

Json Json::operator[](std::string_view key) const {
  const Json field = find(key);
  if (!field) {
    throw FormatError(cat("the archive's JSON is malformed: '", printable(key_), "' has no '",
                          printable(key), "'"));
  }
  return field;
}

std::vector<Json> Json::items() const {
  if (value_ == nullptr) return {};
  if (!is_array()) expected("a list");
  std::vector<Json> items;
  items.reserve(value_->size);
  for (const JsonValue& item : children_of(*value_)) items.emplace_back(&item, key_);
  return items;
}

std::vector<Json> Json::members() const {
  if (value_ == nullptr) return {};
  if (!is_object()) expected("an object");
  std::vector<Json> members;
  const auto fields = children_of(*value_);
  for (size_t i = 0; i < fields.size(); i += 2) {
    if (fields[i + 1].kind != Kind::Null) members.emplace_back(&fields[i + 1], text_of(fields[i]));
  }
  return members;
}

// Torch 2.1 lists the unused members as null, and 2.2 names the tag in a field.
Json Json::alternative() const {
  if (is_object() && value_->size == 2 && value_->children[1].kind != Kind::Null) {
    return {&value_->children[1], text_of(value_->children[0])};
  }
  if (const Json tag = find("$type")) return {find("$value").value_, tag.view()};
  const std::vector<Json> present = members();
  if (present.size() != 1) expected("a union with one member");
  return present.front();
}

bool Json::boolean() const {
  if (!is_bool()) expected("true or false");
  return value_->integer != 0;
}

int64_t Json::integer() const {
  if (!is_integer() && !is_bool()) expected("a 64-bit integer");  // as in Python
  return value_->integer;
}

double Json::real() const {
  if (is_integer()) return static_cast<double>(value_->integer);
  if (value_ != nullptr && value_->kind == Kind::Real) return value_->real;
  const std::optional<double> special = is_string() ? parse_number<double>(view()) : std::nullopt;
  if (!special) expected("a number");
  return *special;
}

std::string_view Json::view() const {
  if (!is_string()) expected("a string");
  return text_of(*value_);
}

}  // namespace opcast
