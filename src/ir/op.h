// The operators of the IR, and the facts about them that ops.def lists.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace opcast {

enum class Op : uint8_t {
#define OP(name, ...) name,
#include "ir/ops.def"
#undef OP
};

// Who defines an op.
enum class Domain : uint8_t {
  Onnx,
  Internal,  // opcast, so the legaliser must replace it
  Foreign,   // someone else, so no pass may assume anything about it
};

enum OpTrait : uint16_t {
  kNoTraits = 0,
  // Each element of the result depends on the operands' elements at its place, and all broadcast.
  kElementwise = 1U << 0U,
  // It changes only the shape, and leaves the elements in their order.
  kKeepsOrder = 1U << 1U,
  kReduction = 1U << 2U,
  // Its second operand holds indices into the first.
  kIndexed = 1U << 3U,
  // It moves, picks or compares elements, so any dtype that holds them gives the same result. For
  // Resize and the scatters, this holds only without interpolation or arithmetic.
  kCopies = 1U << 4U,
  // The low bits of an integer result depend only on the low bits of the operands.
  kLowBits = 1U << 5U,
  // It does other exact arithmetic on integers.
  kIntegral = 1U << 6U,
  // An integer result can be larger than every operand.
  kOverflows = 1U << 7U,
  // Two nodes with equal operands may give different results, so they are never merged or folded.
  kUnrepeatable = 1U << 8U,
  // A target's kernel for it is named by the dtype of its result, and not of its first operand.
  kTypedByResult = 1U << 9U,
};

std::span<const Op> all_ops();
Domain domain_of(Op op);
bool has_trait(Op op, OpTrait trait);

std::string to_string(Op op);
std::optional<Op> op_from_name(std::string_view name);

}  // namespace opcast
