// The same op on another dtype, between casts.
#include <array>
#include <bit>
#include <optional>

#include "formulas/fits_half.h"
#include "legalise/casts.h"
#include "legalise/ranges.h"
#include "targets/check.h"

namespace opcast {
namespace {

// What an op does with its elements, which decides the dtypes that can stand in for theirs.
enum class Use : uint8_t {
  Other,
  Copies,    // moves, picks or compares them: any dtype that holds them will do
  LowBits,   // a result's low bits depend only on the operands' low bits
  Integral,  // other integer arithmetic
};

Use use_of(const Node& node) {
  if (node.attributes.string_or("mode", "nearest") != "nearest" &&
      (node.op == Op::Resize || node.op == Op::Upsample)) {
    return Use::Other;
  }
  if (has_trait(node.op, kIndexed)) {
    const std::string reduction = node.attributes.string_or("reduction", "none");
    if (reduction == "add" || reduction == "mul") return Use::LowBits;
  }
  if (has_trait(node.op, kCopies)) return Use::Copies;
  if (has_trait(node.op, kLowBits)) return Use::LowBits;
  return has_trait(node.op, kIntegral) ? Use::Integral : Use::Other;
}

// Whether floats give the integers' answer, so long as they hold every number involved.
bool works_in_floats(const Node& node) {
  return use_of(node) == Use::Copies ||
         (has_trait(node.op, kOverflows) && node.op != Op::Pow && node.op != Op::ShiftLeft &&
          node.op != Op::BitShift) ||
         node.op == Op::Range || node.op == Op::Col2Im;
}

bool is_small_integer(DType dtype) { return is_integer_or_bool(dtype) && byte_size(dtype) < 4; }
bool is_small_float(DType dtype) { return is_float(dtype) && byte_size(dtype) < 4; }

Values widened(const Rejected& at, DType dtype) {
  const DType original = principal_dtype(at.node);
  // The cast that ended the step before can be skipped when the bits that it drops cannot matter.
  const bool ignores_high_bits = use_of(at.node) == Use::LowBits && is_integer(original) &&
                                 is_integer(dtype) && byte_size(dtype) > byte_size(original) &&
                                 at.legality.is_exact_on(at.node.op, dtype, {}) &&
                                 at.has(at.node.op, dtype);
  return on_dtype(at.b, at.node, dtype, [&](Value x) {
    const Node* narrowing = x.produced_by(Op::Cast);
    if (ignores_high_bits && narrowing != nullptr && narrowing->input(0).dtype() == dtype)
      return narrowing->input(0);
    return cast(x, dtype);
  });
}

// The cheapest dtype that has a kernel and gives these integers' exact answer.
std::optional<DType> exact_stand_in(const Rejected& at) {
  const DType original = principal_dtype(at.node);
  const Use use = use_of(at.node);
  const Interval range = original == DType::U64 ? Interval() : working_range(at.node);
  for (const DType dtype : {DType::U8, DType::I32, DType::I64, DType::F32, DType::F64}) {
    if (dtype == original || !at.has(at.node.op, dtype) ||
        !at.legality.is_exact_on(at.node.op, dtype, range))
      continue;
    if (dtype == DType::U8 && (original != DType::Bool || use != Use::Copies)) continue;
    if (is_float(dtype) && !works_in_floats(at.node)) continue;
    const bool keeps_low_bits =
        use == Use::LowBits && is_integer(dtype) && byte_size(dtype) >= byte_size(original);
    const bool holds =
        original != DType::U64 && contains(at.legality.exact_integers_in(dtype), range);
    if (keeps_low_bits || holds || (is_integer(dtype) && holds_exactly(dtype, original)))
      return dtype;
  }
  return std::nullopt;
}

bool can_change_integer_dtype(const Rejected& at) {
  const DType dtype = principal_dtype(at.node);
  return is_integer_or_bool(dtype) && use_of(at.node) != Use::Other &&
         !(dtype == DType::Bool && at.node.op == Op::BitwiseNot);
}

// These decompose into steps that a half type holds, and that its target may fuse again.
bool stays_in_half(const Rejected& at) {
  const Op op = at.node.op;
  return (at.legality.target().decomposes_in_half || at.node.attributes.has(kFitsHalf)) &&
         (op == Op::Attention || op == Op::Gelu || op == Op::RotaryEmbedding || op == Op::Einsum ||
          op == Op::HardSwish);
}

Values widen(const Rejected& at) {
  const DType dtype = principal_dtype(at.node);
  const bool dtype_is_at_fault = at.cause == Cause::Dtype || at.cause == Cause::Magnitude;
  if (is_small_float(dtype)) {
    if (!dtype_is_at_fault && stays_in_half(at)) return {};
    const bool computes = use_of(at.node) != Use::Copies && at.node.op != Op::QuantizeLinear &&
                          at.node.op != Op::DequantizeLinear;
    return computes || dtype_is_at_fault ? widened(at, DType::F32) : Values();
  }
  if (!can_change_integer_dtype(at)) return {};
  if (dtype_is_at_fault) {
    if (const std::optional<DType> stand_in = exact_stand_in(at)) return widened(at, *stand_in);
  }
  // One pair of casts around a whole decomposition, not one around each of its steps.
  return is_small_integer(dtype) && use_of(at.node) != Use::Copies ? widened(at, DType::I32)
                                                                   : Values();
}

// A wider dtype may have a decomposition that this one lacks.
Values widen_to_decompose(const Rejected& at) {
  const DType dtype = principal_dtype(at.node);
  if (is_small_float(dtype) && use_of(at.node) == Use::Copies) return widened(at, DType::F32);
  if (dtype == DType::F32 && at.cause == Cause::Dtype && at.has(at.node.op, DType::F64))
    return widened(at, DType::F64);
  return is_small_integer(dtype) && use_of(at.node) == Use::Copies ? widened(at, DType::I32)
                                                                   : Values();
}

Values decompose_in_floats(const Rejected& at) {
  if (!can_change_integer_dtype(at) || !works_in_floats(at.node) ||
      principal_dtype(at.node) == DType::U64)
    return {};
  const Interval range = working_range(at.node);
  for (const DType dtype : {DType::F32, DType::F64}) {
    if (contains(at.legality.exact_integers_in(dtype), range)) return widened(at, dtype);
  }
  return {};
}

Values approximate_integers(const Rejected& at) {
  if (!can_change_integer_dtype(at) || !works_in_floats(at.node)) return {};
  const DType dtype = at.has(Op::Cast, DType::F64) ? DType::F64 : DType::F32;
  const auto limit = static_cast<uint64_t>(at.legality.exact_integers_in(dtype).high);
  at.b.note(NoteKind::Precision,
            cat(at.node.op, " on ", principal_dtype(at.node), " goes through ", dtype,
                ", which rounds integers beyond 2^", std::bit_width(limit) - 1));
  return widened(at, dtype);
}

Values accept_defect(const Rejected& at) {
  if (at.cause != Cause::Magnitude) return {};
  at.b.note(NoteKind::Precision,
            cat(at.node.op, " on the target ", at.legality.target().name,
                " is wrong on very large ", principal_dtype(at.node), " values"));
  Attributes attributes = at.attributes();
  attributes.set(kGuarded, 1);
  return at.again(at.node.inputs, attributes);
}

// Only for bounded functions of slope at most 1 or so, on which float32 is off by less than 1e-6.
Values approximate_float64(const Rejected& at) {
  if (principal_dtype(at.node) != DType::F64) return {};
  at.b.note(NoteKind::Precision, cat(at.node.op, " on float64 is computed in float32"));
  return widened(at, DType::F32);
}

Values narrow_int64(const Rejected& at) {
  return at.legality.target().int32 ? on_int32(at.b, at.node) : Values();
}

// What a cast to a narrower integer would leave of `x`, in a dtype that holds it.
Value wrapped(Value x, DType to) {
  if (byte_size(x.dtype()) < 4) x = cast(x, DType::I32);
  const int64_t lowest = lowest_integer(to);
  return remainder(x - lowest, highest_integer(to) - lowest + 1) + lowest;
}

Values wrap_before_cast(const Rejected& at) {
  if (at.cause != Cause::Magnitude) return {};
  const DType to = at.type().dtype;
  return at.again({wrapped(at.input(0), to)}, {{"to", to}, {kGuarded, 1}});
}

// A dtype that may only enter and leave the graph converts to and from floats alone.
Values cast_through_float(const Rejected& at) {
  const DTypeSet outer = at.legality.target().boundary_dtypes;
  Value x = at.input(0);
  const DType to = at.type().dtype;
  if ((!outer.has(x.dtype()) && !outer.has(to)) || x.dtype() == DType::F32 || to == DType::F32)
    return {};
  if (outer.has(to) && is_integer(x.dtype()) && !contains(dtype_range(to), value_range(x))) {
    if (byte_size(to) > 2) return {};
    x = wrapped(x, to);
  }
  const Value middle =
      at.b.emit_typed(Op::Cast, {x}, {{"to", DType::F32}}, {{DType::F32, x.shape()}}).front();
  return {cast(middle, to)};
}

}  // namespace

void add_widening_rewrites(LegalRewrites& rewrites) {
  rewrites.add_for_every_op(Tier::Respell, narrow_int64);
  rewrites.add_for_every_op(Tier::Widen, widen);
  rewrites.add_for_every_op(Tier::Detour, widen_to_decompose);
  rewrites.add_for_every_op(Tier::Detour, decompose_in_floats);
  rewrites.add_for_every_op(Tier::Approximate, accept_defect);
  rewrites.add_for_every_op(Tier::Approximate, approximate_integers);
  rewrites.add({Op::Erf, Op::Atan, Op::Tanh, Op::Sigmoid, Op::HardSigmoid, Op::RandomUniformLike,
                Op::RandomNormalLike},
               Tier::Approximate, approximate_float64);
  rewrites.add(Op::Cast, Tier::Respell, wrap_before_cast);
  rewrites.add(Op::Cast, Tier::Respell, cast_through_float);
}

}  // namespace opcast
