#include "legalise/legality.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "formulas/marks.h"
#include "legalise/half_constants.h"
#include "legalise/ranges.h"
#include "legalise/spelling.h"

namespace opcast {
namespace {

using Defect = Target::Defect;

bool has_power_of_two_length(const Node& dft) {
  const double axis = dft.input(2) ? constant_number(dft.input(2)).value_or(-2) : -2;
  const Dim& length = dft.input(0).dim(static_cast<int64_t>(axis));
  return length.is_static() && std::has_single_bit(static_cast<uint64_t>(length.value()));
}

// Calls whose answer the specification leaves open, or that runtimes compute too loosely.
std::optional<Obstacle> difference_in_meaning(const Node& node) {
  const DType dtype = principal_dtype(node);
  const auto differs = [&](Cause cause, const char* how) {
    return Obstacle{cause, cat(node.op, " on ", dtype, " ", how)};
  };
  switch (node.op) {
    case Op::Mod:
      if (is_float(dtype) == (node.attributes.int_or("fmod", 0) != 0)) break;
      return differs(Cause::Form, "is not exact with this sign convention");
    case Op::Div:
      // onnxruntime turns 1 / x * y into y / x.
      if (!is_integer(dtype) || constant_number(node.input(0)) != 1.0) break;
      return differs(Cause::Form, "may be merged with a product when it divides 1");
    case Op::DFT:
      if (dtype == DType::F64 || has_power_of_two_length(node)) break;
      return differs(Cause::Form, "loses digits unless its length is a power of two");
    case Op::Gemm:
    case Op::ReduceMean:
    case Op::ReduceL2:
    case Op::ReduceSumSquare:
    case Op::ReduceLogSumExp:
      if (is_float(dtype)) break;
      return differs(Cause::Form, "goes through floating point");
    case Op::Attention:
      if (node.input(3) && !node.attributes.has(kGuarded))
        return differs(Cause::NonFinite, "leaves a fully masked row undefined");
      [[fallthrough]];
    case Op::LayerNormalization:
    case Op::GroupNormalization:
    case Op::RMSNormalization:
      if (dtype != DType::F64) break;
      return differs(Cause::Form, "computes in float32");
    case Op::ScatterElements:
    case Op::ScatterND:
      if (node.attributes.string_or("reduction", "none") == "none") break;
      if (!is_half(dtype) && dtype != DType::Bool) break;
      return differs(Cause::Dtype, "cannot reduce");
    default:
      break;
  }
  return std::nullopt;
}

bool is_statically_empty(Value x) {
  return x && x.type().kind == Type::Kind::Tensor &&
         std::find(x.shape().begin(), x.shape().end(), Dim(0)) != x.shape().end();
}

// Runtimes disagree on empty tensors, and the answer is known without them.
bool works_on_nothing(const Node& node) {
  if (node.op == Op::Constant || node.op == Op::Identity || !node.regions.empty()) return false;
  const bool reshapes = node.op == Op::Reshape && (node.input(1).contents() != nullptr ||
                                                   node.input(1).constant() != nullptr);
  if (has_trait(node.op, kReduction) || node.op == Op::MatMul || reshapes) {
    if (is_statically_empty(node.input(0))) return true;
  }
  return std::all_of(node.outputs.begin(), node.outputs.end(),
                     [](Value x) { return is_statically_empty(x) && is_static(x.shape()); });
}

// PyTorch leaves the ties of `topk` open. Those of a whole sort are in order, and sorting by flags
// is done for the sake of that order alone.
bool order_of_ties_matters(const Node& node) {
  if (node.op != Op::TopK || node.attributes.has(kAnyTies)) return false;
  const int64_t axis = node.attributes.int_or("axis", -1);
  Value keys = node.input(0);
  if (known_le(keys.dim(axis), 1)) return false;
  if (keys.dim(axis) == node.output().dim(axis)) return true;
  while (keys->producer != nullptr && keys.dtype() != DType::Bool) {
    const Op op = keys->producer->op;
    const bool moves = has_trait(op, kKeepsOrder) || op == Op::Transpose || op == Op::Gather ||
                       op == Op::GatherElements;
    if (!moves && op != Op::Cast && op != Op::Neg) break;
    keys = keys->producer->input(0);
  }
  return keys.dtype() == DType::Bool;
}

// It does not read the number of its round. What it carries has an axis, starts as a copy of its
// own, and is computed anew in each round.
bool is_plain_loop(const Node& loop) {
  const auto is_own = [](Value x) { return x.constant() != nullptr || is_fence(x); };
  if (!std::all_of(loop.inputs.begin() + 2, loop.inputs.end(), is_own)) return false;
  const Region& body = loop.regions.at(0);
  bool counts = std::ranges::count(body.results, body.parameters.at(0)) != 0;
  for_each_node(body, [&](const Node& node) {
    counts |= std::ranges::count(node.inputs, body.parameters[0]) != 0;
  });
  const auto is_plain = [](Value x) { return x.rank() > 0 && x->producer != nullptr; };
  const auto carried = body.results.begin() + 1;
  return !counts && std::all_of(carried, carried + std::ssize(body.parameters) - 2, is_plain);
}

// Its two sides give results of the same shapes.
bool is_plain_if(const Node& node) {
  return types_of(node.regions.at(0).results) == types_of(node.regions.at(1).results);
}

// Whether `x` has just been filled in places with an infinity, which may then make up a whole row.
bool is_masked(Value x) {
  while (x->producer != nullptr && (x->producer->op == Op::Neg || x->producer->op == Op::Transpose))
    x = x->producer->input(0);
  const Node* choice = x.produced_by(Op::Where);
  return choice != nullptr && std::ranges::any_of(choice->inputs, [](Value each) {
           return std::isinf(constant_number(each).value_or(0));
         });
}

}  // namespace

bool Legality::has_defect(Op op, DType dtype, Defect defect) const {
  const Target::Kernels* kernels = find_kernels(op, target_, opset_);
  if (kernels == nullptr) return false;
  const auto found = kernels->defects.find(defect);
  return found != kernels->defects.end() && found->second.has(dtype);
}

bool Legality::has(Op op, DType dtype) const {
  op = spelled_op(op, opset_);
  return kernel_dtypes(op, target_, opset_).has(dtype) &&
         !(strict_ && has_defect(op, dtype, Defect::Unrounded));
}

bool Legality::can_cast(DType from, DType to) const {
  DTypeSet dtypes = kernel_dtypes(Op::Cast, target_, opset_);
  if (target_.int32) dtypes.add(DType::I64);
  return dtypes.has(from) && dtypes.has(to);
}

Interval Legality::exact_integers_in(DType dtype) const {
  return exact_integers(target_.narrows_float32 && is_float(dtype) ? DType::F16 : dtype);
}

bool Legality::is_exact_on(Op op, DType dtype, Interval range) const {
  if (!is_integer(dtype)) return true;
  const auto within = [&](Defect defect, Interval safe) {
    return !has_defect(op, dtype, defect) || contains(safe, range);
  };
  if (!within(Defect::Beyond24Bits, exact_integers(DType::F32))) return false;
  // Nothing can be done about a target that keeps every int64 in 32 bits; `legalise` notes it.
  if (target_.narrows_int64 && byte_size(dtype) == 8) return true;
  const Interval limits = dtype_range(dtype);
  return within(Defect::Beyond32Bits, dtype_range(DType::I32)) &&
         within(Defect::Beyond53Bits, exact_integers(DType::F64)) &&
         within(Defect::Overflow,
                byte_size(dtype) == 8 ? Interval{limits.low + 1, limits.high - 1} : limits);
}

std::optional<Obstacle> Legality::value_obstacle(const Node& node) const {
  const DType dtype = principal_dtype(node);
  const auto wrong = [&](Cause cause, const char* on) {
    return Obstacle{cause, cat(node.op, " on the target ", target_.name, " is wrong on ", on, " (",
                               dtype, ")")};
  };
  if (node.op == Op::Cast) {
    const DType to = node.output().dtype();
    const Node* before = node.input(0).produced_by(Op::Cast);
    // onnxruntime casts straight from the float, which does not wrap around.
    const bool skips_int64 =
        strict_ && dtype == DType::I64 && before != nullptr && is_float(before->input(0).dtype());
    const bool saturates = has_defect(Op::Cast, dtype, Defect::Overflow) && byte_size(to) < 4;
    if (is_integer(to) && byte_size(to) < 8 && (saturates || skips_int64) &&
        !contains(dtype_range(to), value_range(node.input(0))))
      return wrong(Cause::Magnitude, "large integers");
  } else if (!is_exact_on(node.op, dtype, Interval()) &&
             !is_exact_on(node.op, dtype, working_range(node))) {
    return wrong(Cause::Magnitude, "large integers");
  }
  if (has_trait(node.op, kIndexed)) {
    const bool unspecified =
        opset_ < 11 && (!target_.negative_indices || node.input(1).constant() != nullptr);
    // Only int64 indices are probed, and a kernel that is wrong on int32 data is on int32 indices.
    const bool is_wrong =
        has_defect(node.op, dtype, Defect::Negative) ||
        (node.input(1).dtype() == DType::I32 && has_defect(node.op, DType::I32, Defect::Negative));
    if ((unspecified || is_wrong) && value_range(node.input(1)).low < 0) {
      return wrong(Cause::Negative, "negative indices");
    }
  }
  if (target_.narrows_float32 && float16_reach(node.op)) {
    return wrong(Cause::Magnitude, "numbers far from 0");
  }
  // A target that narrows float32 saturates in every op, so guarding some would gain nothing.
  const bool keeps_nan = node.attributes.has(kKeepsNaN) && !target_.narrows_float32;
  if ((strict_ || keeps_nan) && has_defect(node.op, dtype, Defect::NonFinite))
    return wrong(Cause::NonFinite, "NaN or infinity");
  if (has_defect(node.op, dtype, Defect::Empty) && has_trait(node.op, kReduction) &&
      may_be_zero(reduced_size(node))) {
    return wrong(Cause::Empty, "an empty tensor");
  }
  return std::nullopt;
}

Avoided Legality::avoided(const Node& node) const {
  OnnxNode spelled = spell(node, opset_);
  if (order_of_ties_matters(node)) spelled.attributes.set("ties", 1);
  if (node.op == Op::Loop && is_plain_loop(node)) spelled.attributes.set("plain", 1);
  if (node.op == Op::If && is_plain_if(node)) spelled.attributes.set("plain", 1);
  if (node.op == Op::Softmax && is_masked(node.input(0))) spelled.attributes.set("masked", 1);
  return find_avoided(spelled, target_, opset_);
}

std::optional<Obstacle> Legality::condition_obstacle(const Node& node) const {
  const auto limits = target_.ops.find(spelled_op(node.op, opset_));
  const bool has_own = limits != target_.ops.end() && !limits->second.avoided.empty();
  if ((!has_own && target_.avoided.empty()) || node.attributes.has(kAccepted)) return std::nullopt;
  const auto [match, condition] = avoided(node);
  if (condition == nullptr) return std::nullopt;
  const bool is_sure = match == Condition::Match::Yes;
  const Cause cause = !condition->watched_operands(node.inputs.size()).empty() ? Cause::Neighbour
                      : is_sure                                                ? Cause::Form
                                                                               : Cause::Size;
  return Obstacle{cause,
                  cat(node.op, " on the target ", target_.name, " fails where ", condition->text()),
                  is_sure ? "" : "give the dynamic axes upper bounds"};
}

std::optional<Obstacle> Legality::obstacle(const Node& node) const {
  if (node.op == Op::Constant || is_foreign(node)) return std::nullopt;
  if (works_on_nothing(node))
    return Obstacle{Cause::Empty, cat(node.op, " is not defined on an empty tensor")};
  if (node.attributes.has(kTorchFactors))
    return Obstacle{Cause::Form, "Resize reads other elements than PyTorch at some sizes"};
  std::optional<Violation> violation;
  try {
    violation = find_violation(spell(node, opset_), target_, opset_);
  } catch (const Declined& declined) {
    return Obstacle{Cause::Form, declined.what(), declined.advice()};
  }
  if (violation && violation->kind != Violation::Kind::Dtype) {
    return Obstacle{violation->kind == Violation::Kind::Missing ? Cause::Missing : Cause::Form,
                    violation->reason};
  }
  if (std::optional<Obstacle> difference = difference_in_meaning(node)) return difference;
  if (violation) return Obstacle{Cause::Dtype, violation->reason};
  if (std::optional<Obstacle> condition = condition_obstacle(node)) return condition;
  const DType dtype = principal_dtype(node);
  if (strict_ && has_defect(node.op, dtype, Defect::Unrounded)) {
    return Obstacle{Cause::Dtype,
                    cat(node.op, " on the target ", target_.name, " does not round to ", dtype)};
  }
  return node.attributes.has(kGuarded) ? std::nullopt : value_obstacle(node);
}

}  // namespace opcast
