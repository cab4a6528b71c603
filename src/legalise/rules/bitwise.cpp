// Bitwise ops by arithmetic, for opsets below 18.
#include <algorithm>
#include <bit>
#include <utility>

#include "legalise/positions.h"
#include "legalise/ranges.h"
#include "legalise/rewrites.h"

namespace opcast {
namespace {

int width_of(Value x) { return static_cast<int>(8 * byte_size(x.dtype())); }

// x with all but its lowest `count` bits cleared.
Value low_bits(Value x, int count) {
  if (count >= width_of(x)) return x;
  if (count == width_of(x) - 1) return x - cast(less(x, 0), x.dtype()) * lowest_integer(x.dtype());
  return remainder(x, int64_t{1} << count);
}

// Each run of ones in the mask is the difference of two remainders.
Value and_with_constant(Value x, int64_t mask) {
  const auto is_set = [&](int bit) { return bit < width_of(x) && (mask >> bit & 1) != 0; };
  Value result;
  for (int first = 0; first < width_of(x); ++first) {
    if (!is_set(first)) continue;
    int end = first;
    while (is_set(end)) ++end;
    const Value run = first == 0 ? low_bits(x, end) : low_bits(x, end) - low_bits(x, first);
    result = result ? result + run : run;
    first = end;
  }
  return result ? result : x * 0;
}

// Looks up each pair of hexadecimal digits in a table that holds their conjunction, in place. The
// top digit carries the sign, so the sum never overflows.
Value and_by_table(Value a, Value b, int digit_count, bool is_signed) {
  Builder& builder = a.builder();
  Ints weights;
  Ints starts;
  Ints table;
  for (int place = 0; place < digit_count; ++place) {
    weights.push_back(int64_t{1} << (4 * place));
    starts.push_back(std::ssize(table));
    for (int pair = 0; pair < 256; ++pair) {
      const int digit = pair / 16 & pair % 16;
      const bool is_negative = is_signed && place == digit_count - 1 && digit >= 8;
      table.push_back((is_negative ? digit - 16 : digit) * weights.back());
    }
  }
  const auto vector_of = [&](const Ints& values) {
    return builder.constant(Tensor::from_ints(a.dtype(), {std::ssize(values)}, values));
  };
  const auto digits = [&](Value x) {
    return remainder(floor_divide(unsqueeze(x, {-1}), vector_of(weights)), 16);
  };
  const Value positions = digits(a) * 16 + digits(b) + vector_of(starts);
  const Value terms = take(vector_of(table), cast(positions, DType::I64), 0);
  // One by one, since some runtimes round an integer ReduceSum.
  Values sums = split(terms, -1, Dims(static_cast<size_t>(digit_count), Dim(1)));
  for (size_t i = 1; i < sums.size(); ++i) sums[0] = sums[0] + sums[i];
  return squeeze(sums[0], {-1});
}

Value conjunction(Value a, Value b, Interval range) {
  if (constant_number(a)) std::swap(a, b);
  if (constant_number(b) && b.rank() <= a.rank())
    return and_with_constant(a, b.constant()->ints()[0]);
  const bool is_signed = range.low < 0;
  const auto largest = static_cast<uint64_t>(std::max(range.high, -(range.low + 1)));
  const int bits = static_cast<int>(std::bit_width(largest)) + (is_signed ? 1 : 0);
  return and_by_table(a, b, std::max((bits + 3) / 4, 1), is_signed);
}

Values bitwise_by_arithmetic(const Rejected& at) {
  const Op op = at.node.op;
  const DType dtype = at.type().dtype;
  if (dtype == DType::Bool) {
    const Op logical = op == Op::BitwiseAnd ? Op::And : (op == Op::BitwiseOr ? Op::Or : Op::Xor);
    return {emit(logical, at.node.inputs)};
  }
  const DType work = holds_exactly(DType::I32, dtype) ? DType::I32 : DType::I64;
  const Value a = cast(at.input(0), work);
  const Value b = cast(at.input(1), work);
  const Interval first = value_range(a);
  const Interval second = value_range(b);
  const Value both =
      conjunction(a, b, {std::min(first.low, second.low), std::max(first.high, second.high)});
  if (op == Op::BitwiseAnd) return {cast(both, dtype)};
  // The terms of these sums have no bit in common, so nothing carries.
  return {cast((op == Op::BitwiseOr ? a : a - both) + (b - both), dtype)};
}

Values complement(const Rejected& at) {
  const Value x = at.input(0);
  return {x.dtype() == DType::Bool ? logical_not(x) : binary(Op::Sub, -1, x)};
}

}  // namespace

void add_bitwise_rewrites(LegalRewrites& rewrites) {
  rewrites.add({Op::BitwiseAnd, Op::BitwiseOr, Op::BitwiseXor}, Tier::Decompose,
               bitwise_by_arithmetic);
  rewrites.add(Op::BitwiseNot, Tier::Decompose, complement);
}

}  // namespace opcast
