#include "read/json.h"

#include <rapidjson/document.h>
#include <rapidjson/error/en.h>

#include <optional>
#include <utility>

#include "read/limits.h"
#include "support/error.h"
#include "support/interrupt.h"
#include "support/scan.h"

namespace opcast {
namespace {

// Fills a document within the limits. It converts numbers itself, as RapidJSON may round them
// badly. NOLINTBEGIN(readability-identifier-naming): RapidJSON's handler interface
class Filler : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Filler> {
 public:
  using Size = rapidjson::SizeType;
  explicit Filler(rapidjson::Document& document) : document_(document) {}

  bool Null() { return count() && document_.Null(); }
  bool Bool(bool value) { return count() && document_.Bool(value); }
  bool String(const char* text, Size size, bool copy) {
    return count() && document_.String(text, size, copy);
  }
  bool RawNumber(const char* text, Size size, bool /*copy*/) {
    if (const auto integer = parse_number<int64_t>({text, size})) {
      return count() && document_.Int64(*integer);
    }
    const std::optional<double> real = parse_number<double>({text, size});
    return count() && real && document_.Double(*real);
  }
  bool StartObject() { return enter() && document_.StartObject(); }
  bool StartArray() { return enter() && document_.StartArray(); }
  bool EndObject(Size size) { return leave() && document_.EndObject(size); }
  bool EndArray(Size size) { return leave() && document_.EndArray(size); }

 private:
  bool count() {
    if (++values_ % 4096 == 0) poll_interrupt();
    return values_ <= limits::kJsonValues;
  }
  bool enter() { return count() && ++depth_ <= limits::kNesting; }
  bool leave() { return depth_-- > 0; }

  rapidjson::Document& document_;
  size_t values_ = 0;
  size_t depth_ = 0;
};
// NOLINTEND(readability-identifier-naming)

std::string_view text_of(const rapidjson::Value& value) {
  return {value.GetString(), value.GetStringLength()};
}

}  // namespace

JsonDocument::JsonDocument(std::string text, std::string_view label)
    : text_(std::move(text)), document_(std::make_unique<rapidjson::Document>()) {
  rapidjson::ParseResult result;
  auto fill = [&](rapidjson::Document& document) {
    constexpr unsigned kFlags = rapidjson::kParseInsituFlag | rapidjson::kParseNanAndInfFlag |
                                rapidjson::kParseNumbersAsStringsFlag;
    rapidjson::InsituStringStream stream(text_.data());
    Filler filler(document);
    result = rapidjson::Reader().Parse<kFlags>(stream, filler);
    return !result.IsError();
  };
  document_->Populate(fill);
  if (result.Code() == rapidjson::kParseErrorTermination) {
    throw FormatError(cat(printable(label), " is past the limit of ", limits::kNesting, " levels, ",
                          limits::kJsonValues, " values or a double's range"));
  }
  if (result.IsError()) {
    throw FormatError(cat(printable(label), " is damaged at byte ", result.Offset(), ": ",
                          rapidjson::GetParseError_En(result.Code())));
  }
}

JsonDocument::~JsonDocument() = default;

Json JsonDocument::root() const { return {document_.get(), "the top level"}; }

Json::Json(const rapidjson::Value* value, std::string_view key)
    : value_(value != nullptr && value->IsNull() ? nullptr : value), key_(key) {}

void Json::expected(const char* what) const {
  throw FormatError(cat("the archive's JSON is malformed: '", printable(key_), "' is not ", what));
}

bool Json::is_bool() const { return value_ != nullptr && value_->IsBool(); }
bool Json::is_integer() const { return value_ != nullptr && value_->IsInt64(); }
bool Json::is_string() const { return value_ != nullptr && value_->IsString(); }
bool Json::is_array() const { return value_ != nullptr && value_->IsArray(); }
bool Json::is_object() const { return value_ != nullptr && value_->IsObject(); }

Json Json::find(std::string_view key) const {
  if (value_ == nullptr) return {};
  if (!is_object()) expected("an object");
  for (const auto& member : value_->GetObject()) {
    if (text_of(member.name) == key) return {&member.value, text_of(member.name)};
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
  items.reserve(value_->Size());
  for (const auto& item : value_->GetArray()) items.emplace_back(&item, key_);
  return items;
}

std::vector<Json> Json::members() const {
  if (value_ == nullptr) return {};
  if (!is_object()) expected("an object");
  std::vector<Json> members;
  for (const auto& member : value_->GetObject()) {
    if (!member.value.IsNull()) members.emplace_back(&member.value, text_of(member.name));
  }
  return members;
}

// Torch 2.1 lists the unused members as null, and 2.2 names the tag in a field.
Json Json::alternative() const {
  if (const Json tag = find("$type")) return {find("$value").value_, tag.view()};
  const std::vector<Json> present = members();
  if (present.size() != 1) expected("a union with one member");
  return present.front();
}

bool Json::boolean() const {
  if (!is_bool()) expected("true or false");
  return value_->GetBool();
}

int64_t Json::integer() const {
  if (is_bool()) return value_->GetBool() ? 1 : 0;  // as in Python
  if (!is_integer()) expected("a 64-bit integer");
  return value_->GetInt64();
}

double Json::real() const {
  if (value_ != nullptr && value_->IsNumber()) return value_->GetDouble();
  const std::optional<double> special = is_string() ? parse_number<double>(view()) : std::nullopt;
  if (!special) expected("a number");
  return *special;
}

std::string_view Json::view() const {
  if (!is_string()) expected("a string");
  return text_of(*value_);
}

}  // namespace opcast
