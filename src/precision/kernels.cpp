// Each loop is written once, for a type `V` that is a float or a vector of them, and is inlined
// into a function for each instruction set. In the search a lane is a block, so no sum crosses
// lanes.
#include "precision/kernels.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <memory>

#define INLINE __attribute__((always_inline)) inline

namespace opcast {
namespace {

template <typename T, int kCount>
struct VectorOf {
  typedef T Type __attribute__((vector_size(sizeof(T) * kCount)));  // NOLINT(modernize-use-using)
};
template <int kCount>
using Lanes = typename VectorOf<float, kCount>::Type;
template <typename V>
constexpr int kLanes = sizeof(V) / sizeof(float);  // NOLINT(bugprone-sizeof-expression)

// Nothing smaller is divided by.
constexpr float kSmallestScale = 0x1p-100F;

template <typename V>
INLINE V all(float value) {
  return V{} + value;
}
template <typename V>
INLINE V load(const float* from) {
  V value;
  std::memcpy(&value, from, sizeof(V));
  return value;
}
template <typename V>
INLINE V lesser(const V& a, const V& b) {
  return a < b ? a : b;
}
template <typename V>
INLINE V greater(const V& a, const V& b) {
  return a > b ? a : b;
}
template <typename V>
INLINE V magnitude(const V& x) {
  return greater<V>(x, -x);
}
template <typename V>
INLINE V nearest_within(const V& x, const V& low, const V& high) {
  constexpr float kNoFraction = 0x1.8p23F;
  return (lesser<V>(greater<V>(x, low), high) + kNoFraction) - kNoFraction;
}

// The nearest float16 or bfloat16 to a number that is not negative, and well within the range.
template <typename V>
INLINE V rounded_to(DType dtype, const V& x) {
  if (!is_half(dtype)) return x;
  const V spread = x * (dtype == DType::F16 ? 0x1p13F + 1 : 0x1p16F + 1);
  const V normal = spread - (spread - x);
  if (dtype == DType::BF16) return normal;
  return x < 0x1p-14F ? (x + 0.75F) - 0.75F : normal;
}

// Puts element i of `count` blocks side by side, and zeros in the lanes that are left.
template <typename V>
INLINE void interleave(const float* blocks, int64_t count, int64_t length, float* into) {
  constexpr int64_t kWidth = kLanes<V>;
  using Four = Lanes<4>;
  const int64_t tiled = kWidth >= 4 && count == kWidth ? length / 4 * 4 : 0;
  for (int64_t lane = 0; lane < kWidth; lane += 4) {
    for (int64_t i = 0; i < tiled; i += 4) {
      const float* from = blocks + lane * length + i;
      const auto a = load<Four>(from), b = load<Four>(from + length);
      const auto c = load<Four>(from + 2 * length), d = load<Four>(from + 3 * length);
      const Four ab_front = __builtin_shufflevector(a, b, 0, 4, 1, 5);
      const Four cd_front = __builtin_shufflevector(c, d, 0, 4, 1, 5);
      const Four ab_back = __builtin_shufflevector(a, b, 2, 6, 3, 7);
      const Four cd_back = __builtin_shufflevector(c, d, 2, 6, 3, 7);
      const auto store = [&](int64_t row, const Four& column) {
        std::memcpy(into + (i + row) * kWidth + lane, &column, sizeof(column));
      };
      store(0, __builtin_shufflevector(ab_front, cd_front, 0, 1, 4, 5));
      store(1, __builtin_shufflevector(ab_front, cd_front, 2, 3, 6, 7));
      store(2, __builtin_shufflevector(ab_back, cd_back, 0, 1, 4, 5));
      store(3, __builtin_shufflevector(ab_back, cd_back, 2, 3, 6, 7));
    }
  }
  for (int64_t i = tiled; i < length; ++i) {
    for (int64_t lane = 0; lane < kWidth; ++lane) {
      into[i * kWidth + lane] = lane < count ? blocks[lane * length + i] : 0;
    }
  }
}

// The search for one block in each lane.
template <typename V>
class Search {
 public:
  INLINE Search(const float* weights, const float* importance, int64_t length, const Grid& grid)
      : weights_(weights), importance_(importance), length_(length), grid_(grid) {}

  INLINE void run() {
    V low{}, high{};
    for (int64_t i = 0; i < length_; ++i) {
      low = lesser<V>(low, at(i));
      high = greater<V>(high, at(i));
    }
    const auto steps = static_cast<float>(grid_.high);
    V widest = grid_.has_zero_point ? (high - low) / steps
                                    : greater<V>(high / steps, low / static_cast<float>(grid_.low));
    if (grid_.limits_pairs) widest = greater<V>(widest, largest_pair() / steps);
    scale = widest = greater<V>(widest, all<V>(kSmallestScale));
    if (grid_.has_zero_point) {
      attempt_with_zero_points(widest, -low / widest);
    } else if (grid_.high < 16) {
      for (const float factor : {1.04F, 1.0F, 0.96F, 0.92F, 0.88F, 0.84F, 0.79F, 0.72F}) {
        attempt(widest * factor, V{});
      }
    } else if (!grid_.limits_pairs) {
      for (const float factor : {1.0F, 0.992F, 0.97F}) attempt_finely(widest * factor);
    }
    const float smallest = grid_.scale_dtype == DType::F16 ? 0x1p-24F : kSmallestScale;
    // Rounding the scale down could carry a pair past its limit.
    if (grid_.limits_pairs && is_half(grid_.scale_dtype)) scale *= 1.001F;
    scale = greater<V>(rounded_to<V>(grid_.scale_dtype, scale), all<V>(smallest));
    // A subnormal scale that was rounded down could clip much of its block.
    if (grid_.scale_dtype == DType::F16) scale = scale < 0x1p-14F ? scale + smallest : scale;
    measure();
  }

  V scale{}, zero_point{}, squared_error{}, squared_norm{};

 private:
  INLINE V at(int64_t i) const { return load<V>(weights_ + i * kLanes<V>); }

  INLINE V largest_pair() const {
    V largest{};
    for (int64_t i = 0; i + 1 < length_; i += 2) {
      largest = greater<V>(largest, magnitude<V>(at(i) + at(i + 1)));
    }
    return largest;
  }

  // `exact` is the zero point that would fit the extremes, and two integers lie beside it.
  INLINE void attempt_with_zero_points(const V& widest, const V& exact) {
    const V steps = all<V>(static_cast<float>(grid_.high));
    const V nearer = zero_point = nearest_within<V>(exact, V{}, steps);
    if (importance_ == nullptr) {
      // Twice as many candidates would lower the error by less than a thousandth of itself.
      for (const float factor : {1.05F, 0.99F, 0.95F, 0.91F}) attempt(widest * factor, nearer);
      return;
    }
    const V other = lesser<V>(greater<V>(exact > nearer ? nearer + 1 : nearer - 1, V{}), steps);
    for (const float factor : {1.03F, 0.99F, 0.95F, 0.91F, 0.86F}) attempt(widest * factor, nearer);
    for (const float factor : {1.02F, 0.96F, 0.89F}) attempt(widest * factor, other);
  }

  // Rounds with the scale `tried`, and then takes the scale that fits those integers best. The
  // error comes from what is left over, since among 8-bit candidates it differs only in late
  // digits.
  INLINE void attempt_finely(const V& tried) {
    const V inverse = 1.0F / tried;
    const V low = all<V>(static_cast<float>(grid_.low));
    const V high = all<V>(static_cast<float>(grid_.high));
    V rest_rest{}, rest_whole{}, whole_whole = all<V>(kSmallestScale);
    for (int64_t i = 0; i < length_; ++i) {
      const V exact = at(i) * inverse;
      const V whole = nearest_within<V>(exact, low, high);
      const V rest = exact - whole;
      rest_rest += rest * rest;
      rest_whole += rest * whole;
      whole_whole += whole * whole;
    }
    const V correction = rest_whole / whole_whole;
    offer(tried, 1.0F + correction, V{}, rest_rest - correction * rest_whole);
  }

  // The same for 4 bits, in fewer steps: the error is the weights' own squares, which are the same
  // for each candidate, less what the integers explain.
  template <bool kIsWeighted>
  INLINE void attempt(const V& tried, const V& zero) {
    const V inverse = 1.0F / tried;
    const V low = static_cast<float>(grid_.low) - zero;
    const V high = static_cast<float>(grid_.high) - zero;
    V exact_whole{}, whole_whole = all<V>(kSmallestScale);
    for (int64_t i = 0; i < length_; ++i) {
      const V exact = at(i) * inverse;
      const V whole = nearest_within<V>(exact, low, high);
      const V weighted = kIsWeighted ? whole * load<V>(importance_ + i * kLanes<V>) : whole;
      exact_whole += weighted * exact;
      whole_whole += weighted * whole;
    }
    const V factor = exact_whole / whole_whole;
    offer(tried, factor, zero, -factor * exact_whole);
  }

  INLINE void attempt(const V& tried, const V& zero) {
    importance_ != nullptr ? attempt<true>(tried, zero) : attempt<false>(tried, zero);
  }

  // `error` is in units of `tried`.
  INLINE void offer(const V& tried, const V& factor, const V& zero, const V& error) {
    const V relative = tried / first_tried(tried);
    const V comparable = error * relative * relative;
    const auto is_better = comparable < least_error_;
    scale = is_better ? tried * factor : scale;
    zero_point = is_better ? zero : zero_point;
    least_error_ = is_better ? comparable : least_error_;
  }

  // Errors are compared in units of one scale, since the square of a scale could underflow.
  INLINE V first_tried(const V& tried) { return unit_ = unit_ == 0 ? tried : unit_; }

  INLINE void measure() {
    const V inverse = 1.0F / scale;
    const V low = static_cast<float>(grid_.low) - zero_point;
    const V high = static_cast<float>(grid_.high) - zero_point;
    for (int64_t i = 0; i < length_; ++i) {
      const V exact = at(i) * inverse;
      const V rest = exact - nearest_within<V>(exact, low, high);
      squared_error += rest * rest;
      squared_norm += exact * exact;
    }
  }

  V least_error_ = all<V>(std::numeric_limits<float>::infinity());
  V unit_{};
  const float* weights_;
  const float* importance_;
  int64_t length_;
  const Grid& grid_;
};

template <typename V>
INLINE std::array<float, kLanes<V>> lanes_of(const V& vector) {
  std::array<float, kLanes<V>> lanes;
  std::memcpy(lanes.data(), &vector, sizeof(V));
  return lanes;
}

template <typename V>
INLINE ErrorSums search_blocks(const Blocks& blocks, const Grid& grid, float* scales,
                               uint8_t* zero_points) {
  constexpr int64_t kWidth = kLanes<V>;
  const auto size = static_cast<size_t>(blocks.length * kWidth);
  // A load that crosses a cache line costs two.
  const auto buffer = std::make_unique_for_overwrite<float[]>(2 * size + kWidth);
  void* start = buffer.get();
  size_t room = (2 * size + kWidth) * sizeof(float);
  auto* weights = static_cast<float*>(std::align(sizeof(V), 2 * size * sizeof(float), start, room));
  float* importance = blocks.importance != nullptr ? weights + size : nullptr;
  ErrorSums sums;
  for (int64_t first = 0; first < blocks.count; first += kWidth) {
    const int64_t count = std::min(kWidth, blocks.count - first);
    interleave<V>(blocks.weights + first * blocks.length, count, blocks.length, weights);
    if (importance != nullptr) {
      interleave<V>(blocks.importance + first * blocks.length, count, blocks.length, importance);
    }
    Search<V> search(weights, importance, blocks.length, grid);
    search.run();
    const auto scale = lanes_of(search.scale), zero_point = lanes_of(search.zero_point);
    const auto error = lanes_of(search.squared_error), norm = lanes_of(search.squared_norm);
    for (size_t lane = 0; lane < static_cast<size_t>(count); ++lane) {
      *scales++ = scale[lane];
      *zero_points++ = static_cast<uint8_t>(std::isfinite(norm[lane]) ? zero_point[lane] : 0);
      const double unit = double{scale[lane]} * scale[lane];
      sums.squared_error += error[lane] * unit;
      sums.squared_norm += norm[lane] * unit;
    }
  }
  return sums;
}

template <typename V>
INLINE int64_t round_run(const float* weights, int64_t first, int64_t end, float inverse, float low,
                         float high, int shift, uint8_t* into) {
  for (; first + kLanes<V> <= end; first += kLanes<V>) {
    const V whole =
        nearest_within<V>(load<V>(weights + first) * inverse, all<V>(low), all<V>(high));
    if constexpr (kLanes<V> == 1) {
      into[first] = static_cast<uint8_t>(static_cast<int>(whole) + shift);
    } else {
      using Integers = typename VectorOf<int32_t, kLanes<V>>::Type;
      using Bytes = typename VectorOf<uint8_t, kLanes<V>>::Type;
      using Shorts = typename VectorOf<int16_t, kLanes<V>>::Type;
      // GCC narrows one lane at a time, unless each step only halves the width.
      const Integers integers = __builtin_convertvector(whole, Integers) + shift;
      const Bytes bytes = __builtin_convertvector(__builtin_convertvector(integers, Shorts), Bytes);
      std::memcpy(into + first, &bytes, sizeof(bytes));
    }
  }
  return first;
}

template <typename V>
INLINE void round_blocks(const Blocks& blocks, const Grid& grid, const float* scales,
                         const uint8_t* zero_points, int offset, uint8_t* into) {
  for (int64_t block = 0; block < blocks.count; ++block) {
    const int zero = zero_points[block];
    const float inverse = 1.0F / scales[block];
    const auto low = static_cast<float>(grid.low - zero);
    const auto high = static_cast<float>(grid.high - zero);
    const int64_t end = (block + 1) * blocks.length;
    const int64_t rest = round_run<V>(blocks.weights, end - blocks.length, end, inverse, low, high,
                                      zero + offset, into);
    round_run<float>(blocks.weights, rest, end, inverse, low, high, zero + offset, into);
  }
}

template <typename V>
INLINE void multiply_run(float* weights, const float* factors, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes<V> <= count; i += kLanes<V>) {
    const V product = load<V>(weights + i) * load<V>(factors + i);
    std::memcpy(weights + i, &product, sizeof(V));
  }
  for (; i < count; ++i) weights[i] *= factors[i];
}

// Column i adds to partial sum i % 16 whatever the width, so that all widths round alike.
struct PartialSums {
  static constexpr int kCount = 16;
  std::array<float, kCount> peak{}, squares{}, errors{};
};

template <typename V>
INLINE void add_to(float* sums, const V& terms) {
  const V total = load<V>(sums) + terms;
  std::memcpy(sums, &total, sizeof(V));
}

template <typename V>
INLINE void scan_lanes(const float* weights, DType narrow, float* columns, PartialSums& partial,
                       int64_t lane) {
  const V any = magnitude<V>(load<V>(weights));
  const V size = any < std::numeric_limits<float>::infinity() ? any : V{};
  const V peak = greater<V>(load<V>(partial.peak.data() + lane), size);
  std::memcpy(partial.peak.data() + lane, &peak, sizeof(V));
  const V moderate = lesser<V>(size, all<V>(0x1p50F));
  const V error = moderate - rounded_to<V>(narrow, moderate);
  add_to<V>(partial.errors.data() + lane, error * error);
  add_to<V>(partial.squares.data() + lane, moderate * moderate);
  add_to<V>(columns, moderate * moderate);
}

template <typename V>
INLINE void scan_rows(const Blocks& rows, DType narrow, MatrixSums& sums) {
  constexpr int64_t kGroup = PartialSums::kCount;
  float* columns = sums.column_squares.data();
  for (int64_t row = 0; row < rows.count; ++row) {
    const float* weights = rows.weights + row * rows.length;
    PartialSums partial;
    int64_t i = 0;
    for (; i + kGroup <= rows.length; i += kGroup) {
      for (int64_t lane = 0; lane < kGroup; lane += kLanes<V>) {
        scan_lanes<V>(weights + i + lane, narrow, columns + i + lane, partial, lane);
      }
    }
    for (; i < rows.length; ++i) {
      scan_lanes<float>(weights + i, narrow, columns + i, partial, i % kGroup);
    }
    float squares = 0, errors = 0;
    for (size_t lane = 0; lane < kGroup; ++lane) {
      sums.peak = std::max(sums.peak, partial.peak[lane]);
      squares += partial.squares[lane];
      errors += partial.errors[lane];
    }
    sums.row_squares.push_back(squares);
    sums.squared_error += errors;
  }
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define KERNELS(name, V, attributes)                                                          \
  struct name {                                                                               \
    attributes static ErrorSums search(const Blocks& blocks, const Grid& grid, float* scales, \
                                       uint8_t* zero_points) {                                \
      return search_blocks<V>(blocks, grid, scales, zero_points);                             \
    }                                                                                         \
    attributes static void round(const Blocks& blocks, const Grid& grid, const float* scales, \
                                 const uint8_t* zero_points, int offset, uint8_t* into) {     \
      round_blocks<V>(blocks, grid, scales, zero_points, offset, into);                       \
    }                                                                                         \
    attributes static void multiply(float* weights, const float* factors, int64_t count) {    \
      multiply_run<V>(weights, factors, count);                                               \
    }                                                                                         \
    attributes static void scan(const Blocks& rows, DType narrow, MatrixSums& sums) {         \
      scan_rows<V>(rows, narrow, sums);                                                       \
    }                                                                                         \
    static constexpr Kernels kKernels = {#name, search, round, multiply, scan};               \
  }
// NOLINTEND(bugprone-macro-parentheses)

KERNELS(Scalar, float, );
KERNELS(FourLanes, Lanes<4>, );
#ifdef __x86_64__
KERNELS(Avx2, Lanes<8>, __attribute__((target("avx2"))));
KERNELS(Avx512, Lanes<16>, __attribute__((target("avx512f"))));
#endif

std::vector<Kernels> find_kernels() {
  std::vector<Kernels> found = {Scalar::kKernels, FourLanes::kKernels};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) found.push_back(Avx2::kKernels);
  if (__builtin_cpu_supports("avx512f")) found.push_back(Avx512::kKernels);
#endif
  return found;
}

}  // namespace

std::span<const Kernels> available_kernels() {
  static const std::vector<Kernels> kernels = find_kernels();
  return kernels;
}

}  // namespace opcast
