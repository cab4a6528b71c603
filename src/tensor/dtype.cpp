#include "tensor/dtype.h"

#include <array>
#include <limits>

namespace opcast {
namespace {

struct Facts {
  std::string_view name;
  size_t bytes;
  int onnx;
  int c10;
  int digits;  // binary digits of an integer's magnitude or of a float's significand
  double highest_float = 0;
};

constexpr double kFloatMax = std::numeric_limits<float>::max();
constexpr double kDoubleMax = std::numeric_limits<double>::max();

constexpr std::array<Facts, kDTypeCount> kFacts = {{
    {"bool", 1, 9, 11, 1},
    {"uint8", 1, 2, 0, 8},
    {"int8", 1, 3, 1, 7},
    {"int16", 2, 5, 2, 15},
    {"int32", 4, 6, 3, 31},
    {"int64", 8, 7, 4, 63},
    {"uint16", 2, 4, 27, 16},
    {"uint32", 4, 12, 28, 32},
    {"uint64", 8, 13, 29, 64},
    {"uint4", 1, 21, -1, 4},
    {"int4", 1, 22, -1, 3},
    {"float16", 2, 10, 5, 11, 65504},
    {"bfloat16", 2, 16, 15, 8, 0x1.fep127},
    {"float32", 4, 1, 6, 24, kFloatMax},
    {"float64", 8, 11, 7, 53, kDoubleMax},
    {"float4_e2m1", 1, 23, -1, 2, 6},
    {"float8_e4m3fnuz", 1, 18, -1, 4, 240},
    {"float8_e5m2fnuz", 1, 20, -1, 3, 57344},
    {"float8_e4m3fn", 1, 17, 24, 4, 448},
    {"float8_e5m2", 1, 19, 23, 3, 57344},
    {"complex64", 8, 14, 9, 24, kFloatMax},
    {"complex128", 16, 15, 10, 53, kDoubleMax},
    {"qint8", 1, 3, 12, 7},
    {"quint8", 1, 2, 13, 8},
    {"qint32", 4, 6, 14, 31},
}};

const Facts& facts(DType dtype) { return kFacts[static_cast<size_t>(dtype)]; }

template <typename Predicate>
std::optional<DType> first_where(Predicate matches) {
  for (size_t i = 0; i < kFacts.size(); ++i) {
    if (matches(kFacts[i])) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace

size_t byte_size(DType dtype) { return facts(dtype).bytes; }

int64_t lowest_integer(DType dtype) {
  if (dtype == DType::Bool || dtype == DType::QUInt8 || dtype == DType::U4 || is_unsigned(dtype)) {
    return 0;
  }
  return -highest_integer(dtype) - 1;
}

int64_t highest_integer(DType dtype) {
  const int digits = facts(dtype).digits;
  return digits >= 63 ? std::numeric_limits<int64_t>::max() : (int64_t{1} << digits) - 1;
}

double highest_float(DType dtype) { return facts(dtype).highest_float; }

double float_epsilon(DType dtype) {
  return 1.0 / static_cast<double>(uint64_t{1} << (facts(dtype).digits - 1));
}

bool holds_exactly(DType to, DType from) {
  if (to == from) return true;
  if (is_quantized(to) || is_quantized(from)) return false;
  if (is_complex(from) && !is_complex(to)) return false;
  if (facts(to).digits < facts(from).digits) return false;
  const auto is_whole = [](DType dtype) {
    return is_integer_or_bool(dtype) || is_4bit_integer(dtype);
  };
  // These differ in their smallest numbers and in their zeros, which the facts here do not show.
  if (is_float8(from) && is_float8(to)) return false;
  if (!is_whole(from)) return highest_float(to) >= highest_float(from);
  return !is_whole(to) || lowest_integer(to) <= lowest_integer(from);
}

std::string to_string(DType dtype) { return std::string(facts(dtype).name); }

std::optional<DType> dtype_from_name(std::string_view name) {
  return first_where([&](const Facts& row) { return row.name == name; });
}

int onnx_code(DType dtype) { return facts(dtype).onnx; }

std::optional<DType> dtype_from_onnx_code(int64_t code) {
  return first_where([&](const Facts& row) { return row.onnx == code; });
}

int c10_code(DType dtype) { return facts(dtype).c10; }

std::optional<DType> dtype_from_c10_code(int64_t code) {
  return first_where([&](const Facts& row) { return code >= 0 && row.c10 == code; });
}

}  // namespace opcast
