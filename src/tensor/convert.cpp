#include "tensor/convert.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <complex>
#include <cstring>
#include <limits>
#include <type_traits>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "tensor/nibbles.h"

namespace opcast {
namespace {

static_assert(std::endian::native == std::endian::little, "archives and ONNX are little-endian");

// A float of at most 16 bits. A type without infinities has one NaN, with all bits set.
template <typename Bits, int kFraction, bool kHasInfinity>
struct SmallFloat {
  static constexpr int kWidth = 8 * sizeof(Bits);
  static constexpr int kBias = (1 << (kWidth - kFraction - 2)) - 1;
  static constexpr int kDropped = 23 - kFraction;
  static constexpr uint32_t kNaN = (1U << (kWidth - 1)) - 1;
  static constexpr uint32_t kOverflow = kHasInfinity ? kNaN >> kFraction << kFraction : kNaN;
  static constexpr uint32_t kRebias = static_cast<uint32_t>(127 - kBias) << 23;
  static constexpr uint32_t kFloatInfinity = 0x7f800000;

  explicit SmallFloat(float value) {
    const auto all = std::bit_cast<uint32_t>(value);
    bits = static_cast<Bits>(all >> 31 << (kWidth - 1) | narrowed(all & 0x7fffffff));
  }

  static uint32_t narrowed(uint32_t magnitude) {
    if (magnitude > kFloatInfinity) return kNaN;
    if (kRebias != 0 && magnitude < kRebias + (1U << 23)) {
      const float steps = std::ldexp(std::bit_cast<float>(magnitude), kBias - 1 + kFraction);
      return static_cast<uint32_t>(std::nearbyint(steps));
    }
    const uint32_t half_to_even = (1U << (kDropped - 1)) - 1 + ((magnitude >> kDropped) & 1);
    return std::min((magnitude - kRebias + half_to_even) >> kDropped, kOverflow);
  }

  float widened() const {
    if constexpr (kRebias == 0) return std::bit_cast<float>(uint32_t{bits} << kDropped);
    const uint32_t magnitude = bits & kNaN;
    float value = std::bit_cast<float>((magnitude << kDropped) + kRebias);
    if (magnitude >= kOverflow) {
      value = kHasInfinity && magnitude == kOverflow ? std::numeric_limits<float>::infinity()
                                                     : std::numeric_limits<float>::quiet_NaN();
    } else if (magnitude < 1U << kFraction) {
      value = std::ldexp(static_cast<float>(magnitude), 1 - kBias - kFraction);
    }
    return bits == magnitude ? value : -value;
  }

  Bits bits;
};
using Half = SmallFloat<uint16_t, 10, true>;
using BFloat = SmallFloat<uint16_t, 7, true>;
using Float8E4M3 = SmallFloat<uint8_t, 3, false>;
using Float8E5M2 = SmallFloat<uint8_t, 2, true>;

// A float without infinities. One of 8 bits has no negative zero either: that pattern is its NaN,
// which also stands for an overflow. One of 4 bits has no NaN, and saturates.
template <int kWidth, int kFraction, int kBias>
struct FiniteFloat {
  static constexpr uint32_t kSign = 1U << (kWidth - 1);
  static constexpr bool kHasNaN = kWidth == 8;

  explicit FiniteFloat(float value) {
    const float magnitude = std::isnan(value) ? 0x1p20F : std::min(std::abs(value), 0x1p20F);
    const int exponent = std::max(std::ilogb(std::max(magnitude, 0x1p-40F)), 1 - kBias);
    const float steps = std::nearbyint(std::ldexp(magnitude, kFraction - exponent));
    const auto code =
        static_cast<uint32_t>(((exponent + kBias - 1) << kFraction) + static_cast<int>(steps));
    const bool is_negative = std::signbit(value) && (code != 0 || !kHasNaN);
    const uint32_t saturated = std::min(code, kSign - 1) | (is_negative ? kSign : 0);
    bits = static_cast<uint8_t>(kHasNaN && code >= kSign ? kSign : saturated);
  }

  float widened() const {
    if (kHasNaN && bits == kSign) return std::numeric_limits<float>::quiet_NaN();
    const auto code = static_cast<int>(bits & (kSign - 1));
    const int exponent = std::max(code >> kFraction, 1);
    const auto steps = static_cast<float>(code - ((exponent - 1) << kFraction));
    return std::ldexp((bits & kSign) != 0 ? -steps : steps, exponent - kBias - kFraction);
  }

  uint8_t bits;
};
using Float4E2M1 = FiniteFloat<4, 1, 1>;
using Float8E4M3Fnuz = FiniteFloat<8, 3, 8>;
using Float8E5M2Fnuz = FiniteFloat<8, 2, 16>;

template <typename T>
concept IsSmallFloat = requires(T value) { value.widened(); };
template <typename T>
concept IsComplex = requires(T value) { value.imag(); };

// Out of range, C++ leaves this undefined; the answer here is that of x86.
int64_t truncated(double value) {
  return std::abs(value) < 0x1p63 ? static_cast<int64_t>(value)
                                  : std::numeric_limits<int64_t>::min();
}

template <typename To, typename From>
To converted(From value) {
  if constexpr (IsSmallFloat<From>) {
    return converted<To>(value.widened());
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != From{};
  } else if constexpr (IsComplex<To> && IsComplex<From>) {
    return To(value);
  } else if constexpr (IsComplex<From>) {
    return converted<To>(value.real());
  } else if constexpr (IsComplex<To>) {
    return To(static_cast<typename To::value_type>(value));
  } else if constexpr (IsSmallFloat<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    if (sizeof(To) == 8 && std::is_unsigned_v<To> && value >= 0x1p63 && value < 0x1p64) {
      return static_cast<To>(value);
    }
    return static_cast<To>(truncated(value));
  } else {
    return static_cast<To>(value);
  }
}

template <typename From, typename To>
void convert_run(const std::byte* __restrict source, std::byte* __restrict into, int64_t count) {
  for (size_t i = 0; i < static_cast<size_t>(count); ++i) {
    std::array<std::byte, sizeof(From)> bytes;
    std::memcpy(bytes.data(), source + i * sizeof(From), sizeof(From));
    const To result = converted<To>(std::bit_cast<From>(bytes));
    std::memcpy(into + i * sizeof(To), &result, sizeof(To));
  }
}

// Calls `visit` with the C++ type of `dtype`. `Bool` is the type that stands for DType::Bool.
template <typename Bool, typename Visitor>
void with_type(DType dtype, const Visitor& visit) {
  switch (dtype) {
    case DType::Bool:
      return visit.template operator()<Bool>();
    case DType::QUInt8:
    case DType::U4:
    case DType::U8:
      return visit.template operator()<uint8_t>();
    case DType::QInt8:
    case DType::I4:
    case DType::I8:
      return visit.template operator()<int8_t>();
    case DType::I16:
      return visit.template operator()<int16_t>();
    case DType::QInt32:
    case DType::I32:
      return visit.template operator()<int32_t>();
    case DType::I64:
      return visit.template operator()<int64_t>();
    case DType::U16:
      return visit.template operator()<uint16_t>();
    case DType::U32:
      return visit.template operator()<uint32_t>();
    case DType::U64:
      return visit.template operator()<uint64_t>();
    case DType::F16:
      return visit.template operator()<Half>();
    case DType::BF16:
      return visit.template operator()<BFloat>();
    case DType::F32:
      return visit.template operator()<float>();
    case DType::F64:
      return visit.template operator()<double>();
    case DType::F4E2M1:
      return visit.template operator()<Float4E2M1>();
    case DType::F8E4M3FNUZ:
      return visit.template operator()<Float8E4M3Fnuz>();
    case DType::F8E5M2FNUZ:
      return visit.template operator()<Float8E5M2Fnuz>();
    case DType::F8E4M3:
      return visit.template operator()<Float8E4M3>();
    case DType::F8E5M2:
      return visit.template operator()<Float8E5M2>();
    case DType::C64:
      return visit.template operator()<std::complex<float>>();
    case DType::C128:
      return visit.template operator()<std::complex<double>>();
  }
}

// Every pair of types goes through one that holds the source exactly, which spares compiling a loop
// for each pair.
template <typename Wide>
void convert_through(DType from, const std::byte* source, DType to, std::byte* into,
                     int64_t count) {
  constexpr int64_t kBlock = 512;
  std::array<std::byte, kBlock * sizeof(Wide)> wide;
  for (int64_t done = 0; done < count; done += kBlock) {
    const int64_t length = std::min(kBlock, count - done);
    const std::byte* in = source + static_cast<size_t>(done) * byte_size(from);
    std::byte* out = into + static_cast<size_t>(done) * byte_size(to);
    // A file's bool may be any byte, which C++'s bool may not.
    with_type<uint8_t>(from, [&]<typename T>() { convert_run<T, Wide>(in, wide.data(), length); });
    with_type<bool>(to, [&]<typename T>() { convert_run<Wide, T>(wide.data(), out, length); });
  }
}

#ifdef __x86_64__
__attribute__((target("avx,f16c"))) void convert_halves_by_eight(bool widen,
                                                                 const std::byte* source,
                                                                 std::byte* into, int64_t count) {
  for (int64_t i = 0; i < count; i += 8) {
    if (widen) {
      const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(source + 2 * i));
      _mm256_storeu_ps(reinterpret_cast<float*>(into + 4 * i), _mm256_cvtph_ps(halves));
    } else {
      const __m256 floats = _mm256_loadu_ps(reinterpret_cast<const float*>(source + 4 * i));
      _mm_storeu_si128(reinterpret_cast<__m128i*>(into + 2 * i),
                       _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
    }
  }
}
#endif

void convert_halves(bool widen, const std::byte* source, std::byte* into, int64_t count) {
  int64_t done = 0;
#ifdef __x86_64__
  // Every processor with AVX2 has F16C, which not every compiler can ask for by name.
  if (__builtin_cpu_supports("avx2")) {
    done = count / 8 * 8;
    convert_halves_by_eight(widen, source, into, done);
  }
#endif
  if (widen) return convert_run<Half, float>(source + 2 * done, into + 4 * done, count - done);
  convert_run<float, Half>(source + 4 * done, into + 2 * done, count - done);
}

}  // namespace

void convert_elements(DType from, const std::byte* source, DType to, std::byte* into,
                      int64_t count) {
  using enum DType;
  if (count == 0) return;
  if (from == to) {
    std::memcpy(into, source, static_cast<size_t>(count) * byte_size(to));
  } else if ((from == F16 && to == F32) || (from == F32 && to == F16)) {
    convert_halves(from == F16, source, into, count);
  } else if (from == BF16 && to == F32) {
    convert_run<BFloat, float>(source, into, count);
  } else if (from == F32 && to == BF16) {
    convert_run<float, BFloat>(source, into, count);
  } else if (is_complex(from)) {
    convert_through<std::complex<double>>(from, source, to, into, count);
  } else if (is_float(from)) {
    convert_through<double>(from, source, to, into, count);
  } else if (from == U64) {
    convert_through<uint64_t>(from, source, to, into, count);
  } else {
    convert_through<int64_t>(from, source, to, into, count);
  }
  if (is_4bit_integer(to)) {
    for (int64_t i = 0; i < count; ++i) into[i] = from_nibble(to, into[i]);
  }
}

double round_to(DType dtype, double value) {
  std::array<std::byte, 16> narrow{};
  auto* wide = reinterpret_cast<std::byte*>(&value);
  convert_elements(DType::F64, wide, dtype, narrow.data(), 1);
  convert_elements(dtype, narrow.data(), DType::F64, wide, 1);
  return value;
}

}  // namespace opcast
