// Element types.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace opcast {

// Complex and quantized types exist only while lowering (see Op::AsComplex and Op::AsQuantized).
// The 4-bit types are for storage and have no arithmetic. An element of one takes a byte, until the
// writer packs it (see tensor/nibbles.h).
enum class DType : uint8_t {
  Bool,
  U8,
  I8,
  I16,
  I32,
  I64,
  U16,
  U32,
  U64,
  U4,
  I4,
  F16,
  BF16,
  F32,
  F64,
  F4E2M1,
  F8E4M3FNUZ,
  F8E5M2FNUZ,
  F8E4M3,
  F8E5M2,
  C64,
  C128,
  QInt8,
  QUInt8,
  QInt32,
};
inline constexpr int kDTypeCount = static_cast<int>(DType::QInt32) + 1;

constexpr bool is_integer(DType t) { return t >= DType::U8 && t <= DType::U64; }  // not Bool
constexpr bool is_integer_or_bool(DType t) { return t <= DType::U64; }
constexpr bool is_unsigned(DType t) {
  return t == DType::U8 || (t >= DType::U16 && t <= DType::U64);
}
constexpr bool is_float(DType t) { return t >= DType::F16 && t <= DType::F8E5M2; }
constexpr bool is_half(DType t) { return t == DType::F16 || t == DType::BF16; }
constexpr bool is_4bit_integer(DType t) { return t == DType::U4 || t == DType::I4; }
constexpr bool is_4bit(DType t) { return is_4bit_integer(t) || t == DType::F4E2M1; }
constexpr bool is_float8(DType t) { return t >= DType::F8E4M3FNUZ && t <= DType::F8E5M2; }
constexpr bool is_complex(DType t) { return t == DType::C64 || t == DType::C128; }
constexpr bool is_quantized(DType t) { return t >= DType::QInt8; }

size_t byte_size(DType dtype);

// The limits of an integer or bool type. U64's highest is clamped to INT64_MAX.
int64_t lowest_integer(DType dtype);
int64_t highest_integer(DType dtype);
// The largest finite value and the machine epsilon of a float type.
double highest_float(DType dtype);
double float_epsilon(DType dtype);

// Whether every value of `from` survives a cast to `to`.
bool holds_exactly(DType to, DType from);

// PyTorch's names: "float32", "bool", "bfloat16".
std::string to_string(DType dtype);
std::optional<DType> dtype_from_name(std::string_view name);

// TensorProto.DataType, and c10::ScalarType, which is -1 for a type that only ONNX files bring.
int onnx_code(DType dtype);
std::optional<DType> dtype_from_onnx_code(int64_t code);
int c10_code(DType dtype);
std::optional<DType> dtype_from_c10_code(int64_t code);

}  // namespace opcast
