// Symbolic integers in a canonical form: sums of products of atoms.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace opcast {

// Inclusive. The extreme int64 values stand for "unbounded".
struct Interval {
  static constexpr int64_t kMin = std::numeric_limits<int64_t>::min();
  static constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
  int64_t low = kMin;
  int64_t high = kMax;
};

struct Polynomial;

// A size, or any integer computed from sizes. Immutable. Constants need no allocation.
class Dim {
 public:
  Dim() = default;
  Dim(int64_t constant) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  explicit Dim(std::shared_ptr<const Polynomial> polynomial) : polynomial_(std::move(polynomial)) {}

  // Symbols with one name are the same symbol. `example` is its value in the captured run.
  static Dim symbol(std::string name, Interval range = {0, Interval::kMax},
                    std::optional<int64_t> example = std::nullopt);

  bool is_static() const { return polynomial_ == nullptr; }
  // The constant. Declines, advising to pin the axis, if there is none.
  int64_t value() const;
  // The name, if this is one bare symbol; else null.
  const std::string* symbol_name() const;
  // Each symbol that occurs in it, once.
  std::vector<Dim> symbols() const;
  Interval range() const;
  // Its value in the captured run. For checks and messages only: never decide the graph by it.
  std::optional<int64_t> example() const;
  size_t hash() const;
  const Polynomial* polynomial() const { return polynomial_.get(); }  // see symbolic/polynomial.h

  // The same expression, and so equal at every size. `a != b` does not prove a difference.
  friend bool operator==(const Dim& a, const Dim& b);

 private:
  int64_t constant_ = 0;
  std::shared_ptr<const Polynomial> polynomial_;
};
using Dims = std::vector<Dim>;

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator*(const Dim& a, const Dim& b);
// Python's // and %.
Dim floor_div(const Dim& a, const Dim& b);
Dim mod(const Dim& a, const Dim& b);
Dim ceil_div(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
// The size that two compatible sizes broadcast to.
Dim broadcast(const Dim& a, const Dim& b);
// 1 where a < b, else 0.
Dim indicator_less(const Dim& a, const Dim& b);
Dim product(const Dims& dims);

// Yes, no, or unknown (nullopt).
std::optional<bool> decide_equal(const Dim& a, const Dim& b);
std::optional<bool> decide_less_equal(const Dim& a, const Dim& b);
inline bool known_le(const Dim& a, const Dim& b) { return decide_less_equal(a, b).value_or(false); }
inline bool known_lt(const Dim& a, const Dim& b) { return !decide_less_equal(b, a).value_or(true); }
inline bool known_different(const Dim& a, const Dim& b) {
  return !decide_equal(a, b).value_or(true);
}

// Replaces each symbol by what `replacement` returns for it.
Dim substitute(const Dim& dim, const std::function<Dim(const Dim& symbol)>& replacement);

bool is_static(const Dims& dims);
// Declines unless all are static.
std::vector<int64_t> static_values(const Dims& dims);
Dims to_dims(const std::vector<int64_t>& values);

// Infix, as in "2*batch + floordiv(seq, 2)".
std::string to_string(const Dim& dim);

}  // namespace opcast
