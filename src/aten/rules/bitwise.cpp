// Logic on truth values, and operations on the bits of integers.
#include "aten/rule.h"

namespace opcast {
namespace {

Rule logical(Op op) {
  return [op](const Call& c) -> Arg {
    const Value a = cast(c.self(), DType::Bool);
    return binary(op, a, cast(c.tensor("other"), DType::Bool));
  };
}

Rule bitwise(Op on_integers, Op on_bools) {
  return [on_integers, on_bools](const Call& c) -> Arg {
    const Values x = promoted(c.builder(), {c.at(0), c.at(1)});
    require(is_integer_or_bool(x[0].dtype()), "only integers and bools have bitwise operations");
    return binary(x[0].dtype() == DType::Bool ? on_bools : on_integers, x[0], x[1]);
  };
}

Rule shift(Op op) {
  return [op](const Call& c) -> Arg {
    const Values x = promoted(c.builder(), {c.at(0), c.at(1)});
    require(is_integer(x[0].dtype()), "only integers can be shifted");
    return binary(op, x[0], x[1]);
  };
}

}  // namespace

void add_bitwise_rules(LoweringRules& rules) {
  rules.add("logical_and", logical(Op::And));
  rules.add("logical_or", logical(Op::Or));
  rules.add("logical_xor", logical(Op::Xor));
  rules.add("logical_not", [](const Call& c) { return logical_not(cast(c.self(), DType::Bool)); });
  rules.add({"bitwise_and", "__and__"}, bitwise(Op::BitwiseAnd, Op::And));
  rules.add({"bitwise_or", "__or__"}, bitwise(Op::BitwiseOr, Op::Or));
  rules.add({"bitwise_xor", "__xor__"}, bitwise(Op::BitwiseXor, Op::Xor));
  rules.add("bitwise_not", [](const Call& c) {
    return unary(c.self().dtype() == DType::Bool ? Op::Not : Op::BitwiseNot, c.self());
  });
  rules.add({"bitwise_left_shift", "__lshift__"}, shift(Op::ShiftLeft));
  rules.add({"bitwise_right_shift", "__rshift__"}, shift(Op::ShiftRight));
}

}  // namespace opcast
