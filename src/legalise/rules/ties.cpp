// A TopK that puts equal elements in the order of their positions, from one that does not.
#include <cstdint>

#include "legalise/legality.h"

namespace opcast {
namespace {

bool is_about_ties(const Rejected& at) {
  const Condition* condition =
      at.cause == Cause::Form ? at.legality.avoided(at.node).condition : nullptr;
  return condition != nullptr && condition->mentions("ties");
}

int64_t axis_of(const Rejected& at) { return at.attributes().int_or("axis", -1); }
bool takes_largest(const Rejected& at) { return at.attributes().int_or("largest", 1) != 0; }

// The elements of the last axis, and their positions.
Values sorted_anyhow(Value x, Value count, bool largest) {
  return x.builder().emit_all(
      Op::TopK, {x, count}, {{"axis", x.rank() - 1}, {"largest", largest ? 1 : 0}, {kAnyTies, 1}});
}

Values in_order(const Rejected& at, Value rows, Value order) {
  return {swap_axes(gather_elements(rows, order, -1), axis_of(at), -1),
          swap_axes(order, axis_of(at), -1)};
}

// Numbers the runs of equal elements, and sorts again by run and position in one int32. Where the
// runs times the length would not fit, neighbouring positions share a number: the values stay
// right.
Values sort_again_by_position(const Rejected& at) {
  if (!is_about_ties(at) || !at.has(Op::TopK, DType::I32)) return {};
  const Value rows = swap_axes(at.input(0), axis_of(at), -1);
  const Dim length = rows.dim(-1);
  const Values first = sorted_anyhow(rows, at.b.sizes({length}), takes_largest(at));
  const Value before = concat({slice(first[0], -1, 0, 1), slice(first[0], -1, 0, -1)}, -1);
  const Value run = cumsum(cast(not_equal(first[0], before), DType::I32), -1);
  Value position = cast(first[1], DType::I32);
  Value room = cast(at.b.size(length), DType::I32);
  if (!known_le(length * length, INT32_MAX)) {
    constexpr int64_t kRoom = int64_t{1} << 30;
    const Value last = room - 1;
    room = binary(Op::Div, kRoom, slice(run, -1, -1, INT32_MAX) + 1);
    position = position / (last / room + 1);
  }
  const Value second = sorted_anyhow(run * room + position, at.input(1), false)[1];
  return in_order(at, rows, gather_elements(first[1], second, -1));
}

// An element's place is the number of those that come before it, and no two places are equal.
Values sort_by_counting(const Rejected& at) {
  constexpr int64_t kLongest = 2048;  // float16 counts no further
  if (!is_about_ties(at)) return {};
  const Value rows = swap_axes(at.input(0), axis_of(at), -1);
  const Dim length = rows.dim(-1);
  if (!known_le(length, kLongest)) return {};
  const Value mine =
      reshape(rows, {product({rows.shape().begin(), rows.shape().end() - 1}), length, 1});
  const Value other = swap_axes(mine, 1, 2);
  const Value is_earlier = less(iota(at.b, length), iota_along(at.b, length, 0, 2));
  const Value precedes = logical_or(takes_largest(at) ? less(mine, other) : less(other, mine),
                                    logical_and(equal(mine, other), is_earlier));
  const Value places = reshape(reduce_sum(cast(precedes, DType::F32), {2}), rows.shape());
  return in_order(at, rows, sorted_anyhow(places, at.input(1), false)[1]);
}

}  // namespace

void add_ties_rewrites(LegalRewrites& rewrites) {
  rewrites.add(Op::TopK, Tier::Decompose, sort_again_by_position);
  rewrites.add(Op::TopK, Tier::Decompose, sort_by_counting);
}

}  // namespace opcast
