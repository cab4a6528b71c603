#include "symbolic/interval.h"

#include <algorithm>

namespace opcast {
namespace {

constexpr int64_t kMin = Interval::kMin;
constexpr int64_t kMax = Interval::kMax;

int64_t add_bounds(int64_t a, int64_t b, int64_t unbounded) {
  int64_t sum = 0;
  return a == unbounded || b == unbounded || __builtin_add_overflow(a, b, &sum) ? unbounded : sum;
}

int64_t multiply_bounds(int64_t a, int64_t b) {
  if (a == 0 || b == 0) return 0;
  int64_t product = 0;
  const bool unbounded = a == kMin || a == kMax || b == kMin || b == kMax;
  if (unbounded || __builtin_mul_overflow(a, b, &product)) return (a < 0) == (b < 0) ? kMax : kMin;
  return product;
}

}  // namespace

int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == -1) return static_cast<int64_t>(0 - static_cast<uint64_t>(a));
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

int64_t floor_remainder(int64_t a, int64_t b) {
  if (b == -1) return 0;
  const int64_t rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

Interval operator+(const Interval& a, const Interval& b) {
  return {add_bounds(a.low, b.low, kMin), add_bounds(a.high, b.high, kMax)};
}

Interval operator*(const Interval& a, const Interval& b) {
  const auto [low, high] =
      std::minmax({multiply_bounds(a.low, b.low), multiply_bounds(a.low, b.high),
                   multiply_bounds(a.high, b.low), multiply_bounds(a.high, b.high)});
  return {low, high};
}

Interval floor_div(const Interval& a, const Interval& b) {
  if (b.low < 0 || b.high < 1) return {};
  const int64_t least = std::max<int64_t>(b.low, 1);  // dividing by 0 is an error in PyTorch
  return {a.low == kMin ? kMin : floor_quotient(a.low, a.low < 0 ? least : b.high),
          a.high == kMax ? kMax : floor_quotient(a.high, a.high < 0 ? b.high : least)};
}

}  // namespace opcast
