#include "support/json_text.h"

#include <rapidjson/writer.h>

#include <cmath>

#include "support/text.h"

namespace opcast {
namespace {

// NOLINTBEGIN(readability-identifier-naming): RapidJSON's stream interface
struct StringOutput {
  using Ch = char;
  void Put(char letter) { text += letter; }
  void Flush() {}
  std::string text;
};
void PutUnsafe(StringOutput& output, char letter) { output.Put(letter); }
// NOLINTEND(readability-identifier-naming)

using Writer = rapidjson::Writer<StringOutput, rapidjson::UTF8<>, rapidjson::ASCII<>>;

template <typename Write>
std::string written(const Write& write) {
  StringOutput output;
  Writer writer(output);
  write(writer);
  return std::move(output.text);
}

void write_string(Writer& writer, std::string_view bytes) {
  const std::string text = as_utf8(bytes);
  writer.String(text.c_str(), static_cast<rapidjson::SizeType>(text.size()));
}

// RapidJSON only uses the type to check that a key is a string.
void write_value(Writer& writer, const JsonText& value) {
  writer.RawValue(value.text().c_str(), value.text().size(), rapidjson::kObjectType);
}

}  // namespace

JsonText::JsonText(bool value) : text_(written([&](Writer& out) { out.Bool(value); })) {}
JsonText::JsonText(int64_t value) : text_(written([&](Writer& out) { out.Int64(value); })) {}

JsonText::JsonText(double value)
    : text_(written([&](Writer& out) { std::isfinite(value) ? out.Double(value) : out.Null(); })) {}

JsonText::JsonText(std::string_view text)
    : text_(written([&](Writer& out) { write_string(out, text); })) {}

JsonText JsonText::restored(std::string text) {
  JsonText value;
  value.text_ = std::move(text);
  return value;
}

JsonText json_object(const JsonFields& fields) {
  return JsonText::restored(written([&](Writer& out) {
    out.StartObject();
    for (const auto& [key, value] : fields) {
      write_string(out, key);
      write_value(out, value);
    }
    out.EndObject();
  }));
}

JsonText json_array(const JsonItems& items) {
  return JsonText::restored(written([&](Writer& out) {
    out.StartArray();
    for (const JsonText& item : items) write_value(out, item);
    out.EndArray();
  }));
}

}  // namespace opcast
