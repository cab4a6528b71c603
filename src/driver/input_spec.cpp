#include "driver/input_spec.h"

#include <algorithm>
#include <array>
#include <utility>

#include "formats/tensor_checks.h"
#include "support/error.h"
#include "support/scan.h"

namespace opcast {
namespace {

using Kind = InputSpec::Kind;
constexpr size_t kNowhere = std::string_view::npos;

bool is_word_letter(char letter) {
  return is_digit(letter) || letter == '_' || (letter >= 'a' && letter <= 'z') ||
         is_capital(letter) || static_cast<unsigned char>(letter) >= 0x80;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  for (size_t at = text.find_first_of(separators); at != kNowhere;
       at = text.find_first_of(separators)) {
    parts.push_back(trimmed(text.substr(0, at)));
    text.remove_prefix(at + 1);
  }
  parts.push_back(trimmed(text));
  return parts;
}

constexpr std::array<std::pair<std::string_view, DType>, 26> kAliases{{
    {"float", DType::F32},  {"f32", DType::F32},      {"fp32", DType::F32},
    {"double", DType::F64}, {"f64", DType::F64},      {"fp64", DType::F64},
    {"half", DType::F16},   {"f16", DType::F16},      {"fp16", DType::F16},
    {"bf16", DType::BF16},  {"long", DType::I64},     {"i64", DType::I64},
    {"int", DType::I32},    {"i32", DType::I32},      {"short", DType::I16},
    {"i16", DType::I16},    {"i8", DType::I8},        {"byte", DType::U8},
    {"u8", DType::U8},      {"u16", DType::U16},      {"u32", DType::U32},
    {"u64", DType::U64},    {"boolean", DType::Bool}, {"cfloat", DType::C64},
    {"c64", DType::C64},    {"cdouble", DType::C128},
}};

std::optional<DType> find_dtype(std::string_view text) {
  std::string name = lowercase(text);
  for (const std::string_view module : {"torch.", "numpy.", "np."}) {
    if (name.starts_with(module)) name.erase(0, module.size());
  }
  for (const auto& [alias, dtype] : kAliases) {
    if (alias == name) return dtype;
  }
  const std::optional<DType> dtype = dtype_from_name(name);
  return dtype && is_quantized(*dtype) ? std::nullopt : dtype;
}

class SpecParser {
 public:
  explicit SpecParser(std::string_view text) : text_(text) {}

  InputSpec parse() {
    std::string_view rest = trimmed(text_);
    std::string_view range;
    const size_t at = rest.rfind('@');
    if (at != kNowhere) {
      range = rest.substr(at + 1);
      rest = trimmed(rest.substr(0, at));
    }
    parse_type(take_name(rest));
    if (at != kNowhere) parse_range(range);
    return spec_;
  }

 private:
  [[noreturn]] void fail(std::string_view cause) const {
    throw UsageError(cat("the input spec '", printable(text_), "' ", printable(cause),
                         ". An example is x:float32[batch,3,224,224]"));
  }

  // Names may hold colons, as in "input:0", and "float32:1x3" has none.
  std::string_view take_name(std::string_view text) {
    const size_t colon = text.rfind(':');
    if (colon == kNowhere) return text;
    std::string_view name = trimmed(text.substr(0, colon));
    const std::string_view type = trimmed(text.substr(colon + 1));
    const size_t before = name.rfind(':');
    const bool is_bare_shape =
        !type.empty() && !find_dtype(type.substr(0, type.find_first_of("[(= ")));
    if (is_bare_shape) spec_.dtype = find_dtype(trimmed(name.substr(before + 1)));
    if (is_bare_shape && spec_.dtype) {
      name = before == kNowhere ? "" : trimmed(name.substr(0, before));
    }
    if (name.find_first_of("])") != kNowhere && name.find(':') != kNowhere) {
      fail("describes several inputs; give one spec for each");
    }
    spec_.name = name;
    return type;
  }

  void parse_type(std::string_view text) {
    if (text.empty()) fail("has no type and no shape");
    const size_t open = text.find_first_of("[(");
    if (open != kNowhere) {
      const char closer = text[open] == '[' ? ']' : ')';
      if (text.back() != closer) fail(cat("does not end with '", closer, "'"));
      parse_dtype(trimmed(text.substr(0, open)));
      parse_axes(trimmed(text.substr(open + 1, text.size() - open - 2)));
    } else if (!parse_python_value(text)) {
      parse_without_brackets(text);
    }
  }

  void parse_without_brackets(std::string_view text) {
    const size_t space = std::min(text.find(' '), text.size());
    if (const std::optional<DType> dtype = find_dtype(text.substr(0, space))) {
      spec_.dtype = dtype;
      text = trimmed(text.substr(space));
      if (text.empty()) fail(cat("has no shape; a scalar tensor is ", *dtype, "[]"));
    }
    parse_axes(text);
    if (spec_.axes.size() == 1 && !spec_.axes[0].name.empty()) {
      fail(cat("is ambiguous: '", text, "' is not a dtype, and one dynamic axis is written [", text,
               "]"));
    }
  }

  void parse_dtype(std::string_view name) {
    if (name.empty()) return;
    spec_.dtype = find_dtype(name);
    if (spec_.dtype) return;
    std::vector<std::string> names;
    names.reserve(kDTypeCount + kAliases.size());
    for (int i = 0; i < kDTypeCount; ++i) names.push_back(to_string(static_cast<DType>(i)));
    for (const auto& alias : kAliases) names.emplace_back(alias.first);
    const std::string match = closest_match(lowercase(name), names);
    std::string hint = match.empty() ? "" : cat(" (did you mean ", match, "?)");
    if (hint.empty() && spec_.name.empty())
      hint = cat(" (a name needs a colon, as in ", name, ":[2,3])");
    fail(cat("has the unknown dtype '", name, "'", hint));
  }

  bool parse_python_value(std::string_view text) {
    const size_t equals = text.find('=');
    const std::string type = lowercase(trimmed(text.substr(0, equals)));
    if (type == "none" && equals == kNowhere) {
      spec_.kind = Kind::None;
      return true;
    }
    if (type != "int" && type != "float" && type != "bool") return false;
    spec_.kind = type == "int" ? Kind::Int : type == "float" ? Kind::Float : Kind::Bool;
    spec_.dtype = type == "int" ? DType::I64 : type == "float" ? DType::F64 : DType::Bool;
    spec_.fixed = equals != kNowhere;
    if (spec_.fixed && !parse_fixed(lowercase(trimmed(text.substr(equals + 1))))) {
      fail(cat("has a value that is not of type ", type));
    }
    return true;
  }

  bool parse_fixed(const std::string& value) {
    if (spec_.kind == Kind::Bool) {
      spec_.integer = value == "true" || value == "1" ? 1 : 0;
      return spec_.integer == 1 || value == "false" || value == "0";
    }
    if (spec_.kind == Kind::Int) {
      spec_.integer = parse_number<int64_t>(value).value_or(0);
      return parse_number<int64_t>(value).has_value();
    }
    spec_.real = parse_number<double>(value).value_or(0);
    return parse_number<double>(value).has_value();
  }

  // An x separates only where it stands between sizes and words, so "max1" stays one word.
  static std::string with_commas_for_times(std::string_view text) {
    std::string result(text);
    constexpr std::string_view kTimes = "\xc3\x97";
    for (size_t at = result.find(kTimes); at != kNowhere; at = result.find(kTimes)) {
      result.replace(at, kTimes.size(), ",");
    }
    if (result.find(',') != kNowhere) return result;
    const auto is_size = [](char c) { return is_digit(c) || c == '?' || c == '-' || c == ' '; };
    const auto is_times = [&](size_t i) { return result[i] == 'x' || result[i] == 'X'; };
    // As in NxCxHxW.
    const auto follows_a_capital = [&](size_t i) {
      return result[i] == 'x' && is_capital(result[i - 1]) &&
             (i == 1 || result[i - 2] == 'x' || result[i - 2] == ',') &&
             (is_size(result[i + 1]) || is_capital(result[i + 1]));
    };
    bool follows_a_size = false;
    for (size_t i = 1; i < result.size(); ++i)
      follows_a_size |= is_times(i) && is_size(result[i - 1]);
    for (size_t i = 1; i + 1 < result.size(); ++i) {
      const bool borders_a_size = is_times(i) && (is_size(result[i - 1]) || is_size(result[i + 1]));
      if ((follows_a_size && borders_a_size) || follows_a_capital(i)) result[i] = ',';
    }
    return result;
  }

  // Commas may be left out between numbers, as in [1 3 224 224].
  static std::vector<std::string_view> split_axes(std::string_view text) {
    const bool has_only_sizes = text.find_first_not_of("0123456789-? ") == kNowhere;
    std::vector<std::string_view> parts = split(text, has_only_sizes ? " " : ",");
    if (has_only_sizes) std::erase(parts, std::string_view());
    if (parts.size() > 1 && parts.back().empty()) parts.pop_back();  // as in Python's (3,)
    return parts;
  }

  void parse_axes(std::string_view text) {
    if (text.empty()) return;
    const std::string listed = with_commas_for_times(text);
    Ints sizes;
    for (const std::string_view part : split_axes(listed)) {
      spec_.axes.push_back(parse_axis(part));
      sizes.push_back(spec_.axes.back().size.value_or(1));
    }
    try {
      check_shape(sizes);
    } catch (const FormatError& error) {
      fail(cat("cannot be used: ", error.what()));
    }
  }

  // Any name at all, as in a URL: "%30" is the axis called 0.
  std::string unescaped(std::string_view text) const {
    std::string name;
    for (; !text.empty(); text.remove_prefix(3)) {
      uint8_t byte = 0;
      if (text.size() < 3 || text[0] != '%' ||
          std::from_chars(&text[1], text.data() + 3, byte, 16).ptr != text.data() + 3)
        fail("has an axis whose name is not all escapes such as %30");
      name += static_cast<char>(byte);
    }
    return name;
  }

  AxisSpec parse_axis(std::string_view text) const {
    if (text.starts_with('%')) return {.name = unescaped(text)};
    if (text.size() > 2 && (text[0] == '"' || text[0] == '\'') && text.back() == text[0]) {
      text = text.substr(1, text.size() - 2);
    }
    if (text == "-1" || text == "?" || text == "*" || lowercase(text) == "none") return {};
    if (const std::optional<int64_t> size = parse_number<int64_t>(text)) return {.size = size};
    if (text.empty()) fail("has an empty axis");
    if (is_digit(text[0]) || !std::ranges::all_of(text, is_word_letter)) {
      fail(cat("has the axis '", text, "', which is not a size, a word, -1 or ?"));
    }
    return {.name = std::string(text)};
  }

  void parse_range(std::string_view text) {
    const size_t dots = text.find("..");
    const auto low = parse_number<int64_t>(trimmed(text.substr(0, dots)));
    const auto high =
        dots == kNowhere ? std::nullopt : parse_number<int64_t>(trimmed(text.substr(dots + 2)));
    if (!low || !high || *low > *high) fail("needs a range of integers, such as @0..255");
    spec_.range = Interval{*low, *high};
  }

  std::string_view text_;
  InputSpec spec_;
};

std::string type_text(const InputSpec& spec) {
  switch (spec.kind) {
    case Kind::None:
      return "none";
    case Kind::Int:
      return spec.fixed ? cat("int=", spec.integer) : "int";
    case Kind::Float:
      return spec.fixed ? cat("float=", spec.real) : "float";
    case Kind::Bool:
      return !spec.fixed ? "bool" : spec.integer != 0 ? "bool=true" : "bool=false";
    case Kind::Tensor:
      break;
  }
  std::vector<std::string> axes;
  axes.reserve(spec.axes.size());
  for (const AxisSpec& axis : spec.axes) {
    axes.push_back(axis.size ? to_string(*axis.size) : axis.name.empty() ? "?" : axis.name);
  }
  return cat(spec.dtype ? to_string(*spec.dtype) : "", axes);
}

}  // namespace

InputSpec parse_input_spec(std::string_view text) { return SpecParser(text).parse(); }

std::vector<InputSpec> parse_input_specs(const std::vector<std::string>& texts) {
  std::vector<InputSpec> specs;
  for (const std::string& text : texts) {
    InputSpec spec = parse_input_spec(text);
    if (!spec.name.empty() && std::ranges::count(specs, spec.name, &InputSpec::name) != 0) {
      throw UsageError(cat("two input specs have the name '", printable(spec.name), "'"));
    }
    specs.push_back(std::move(spec));
  }
  return specs;
}

std::string to_string(const InputSpec& spec) {
  return cat(spec.name, spec.name.empty() ? "" : ":", type_text(spec),
             spec.range ? cat("@", spec.range->low, "..", spec.range->high) : "");
}

}  // namespace opcast
