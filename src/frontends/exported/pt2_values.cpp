#include "frontends/exported/pt2_values.h"

#include <algorithm>
#include <array>
#include <utility>

#include "formats/limits.h"
#include "support/diagnostics.h"
#include "symbolic/parse.h"

namespace opcast {
namespace {

// "No bound" has been written as null, as Infinity and as nearly INT64_MAX.
std::optional<int64_t> finite_bound(Json bound) {
  constexpr int64_t kHuge = int64_t{1} << 62;
  if (!bound.is_integer() || bound.integer() >= kHuge || bound.integer() <= -kHuge) return {};
  return bound.integer();
}

// Capture names the sizes of inputs sN, and numbers that depend on data uN.
Interval widest_range(std::string_view symbol) {
  return {symbol.starts_with('s') ? 0 : Interval::kMin, Interval::kMax};
}

int64_t value_at(const Dim& size, int64_t point) {
  return substitute(size, [&](const Dim&) { return Dim(point); }).value();
}

}  // namespace

void refuse_program(std::string reason, std::string advice) {
  throw UnsupportedError({Refusal{.reason = std::move(reason), .advice = std::move(advice)}});
}

DType pt2_dtype(Json code) {
  static constexpr std::array<std::pair<int64_t, DType>, 17> kCodes{{
      {1, DType::U8},
      {2, DType::I8},
      {3, DType::I16},
      {4, DType::I32},
      {5, DType::I64},
      {6, DType::F16},
      {7, DType::F32},
      {8, DType::F64},
      {10, DType::C64},
      {11, DType::C128},
      {12, DType::Bool},
      {13, DType::BF16},
      {28, DType::U16},
      {29, DType::F8E4M3},
      {30, DType::F8E5M2},
      {34, DType::U32},
      {35, DType::U64},
  }};
  for (const auto& [known, dtype] : kCodes) {
    if (known == code.integer()) return dtype;
  }
  const char* name = code.integer() == 9    ? "complex32"
                     : code.integer() == 31 ? "float8_e4m3fnuz"
                     : code.integer() == 32 ? "float8_e5m2fnuz"
                     : code.integer() == 33 ? "float8_e8m0fnu"
                                            : "unknown";
  refuse_program(
      cat("the program uses dtype ", code.integer(), " (", name, "), which opcast lacks"),
      "cast those tensors to another dtype before exporting");
}

std::optional<int64_t> example_value(Json size) {
  if (size.is_integer()) return size.integer();
  Json value = size.alternative();
  if (value.key() == "as_expr") value = value.find("hint");
  if (value.is_object()) value = value.alternative();
  if (!value.is_integer()) return std::nullopt;
  return value.integer();
}

Pt2Sizes::Pt2Sizes(Json range_constraints) {
  for (const Json constraint : range_constraints.members()) {
    Interval range = widest_range(constraint.key());
    if (const auto low = finite_bound(constraint.find("min_val"))) {
      // Capture assumes that a size is at least 2, and users run batch 1.
      range.low = *low <= 2 ? std::min<int64_t>(*low, 0) : *low;
    }
    range.high = finite_bound(constraint.find("max_val")).value_or(Interval::kMax);
    if (range.low > range.high) {
      throw FormatError(cat("the range of the size ", printable(constraint.key()), " is empty"));
    }
    ranges_.emplace(constraint.key(), range);
  }
}

Dim Pt2Sizes::symbol(const std::string& name) const {
  const auto range = ranges_.find(name);
  const auto example = examples_.find(name);
  return Dim::symbol(name, range == ranges_.end() ? widest_range(name) : range->second,
                     example == examples_.end() ? std::nullopt : std::optional(example->second));
}

void Pt2Sizes::learn_example(Json size) {
  const Json value = size.alternative();
  if (value.key() != "as_expr") return;
  const Dim dim = parse_dim(value["expr_str"].view(),
                            [](const std::string& name) { return Dim::symbol(name); });
  const std::optional<int64_t> example = example_value(size);
  const Dims symbols = dim.symbols();
  if (!example || *example < 0 || *example > limits::kElements || symbols.size() != 1) return;
  // An input's size is a symbol, or a derived dimension: step * symbol + start.
  const int64_t start = value_at(dim, 0);
  const int64_t step = (Dim(value_at(dim, 1)) - start).value();
  if (step > 0 && dim == symbols[0] * step + start) {
    examples_.emplace(*symbols[0].symbol_name(), floor_div(Dim(*example) - start, step).value());
  }
}

Dim Pt2Sizes::translate(Json size) {
  const Json value = size.alternative();
  if (value.key() != "as_expr") return value.integer();
  const std::string_view text = value["expr_str"].view();
  if (const auto known = translated_.find(text); known != translated_.end()) return known->second;
  Dim dim;
  try {
    dim = parse_dim(text, [&](const std::string& name) { return symbol(name); });
  } catch (const FormatError&) {
    dim = Dim::symbol(cat("size", translated_.size()), Interval{}, example_value(size));
  }
  translated_.emplace(text, dim);
  return dim;
}

}  // namespace opcast
