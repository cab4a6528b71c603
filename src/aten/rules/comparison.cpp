// Comparisons, tests of single elements, and choices between elements.
#include "aten/parts/numerics.h"

namespace opcast {
namespace {

Values operands(const Call& c) { return promoted(c.builder(), {c.at(0), c.at(1)}); }

Rule ordering(Op op) {
  return [op](const Call& c) -> Arg {
    const Values x = operands(c);
    return binary(op, ordered(x[0]), ordered(x[1]));
  };
}

Value extreme(Op op, Value a, Value b) {
  if (a.dtype() != DType::Bool) return binary(op, a, b);
  return op == Op::Max ? logical_or(a, b) : logical_and(a, b);
}

Rule extreme_rule(Op op, bool skips_nan) {
  return [op, skips_nan](const Call& c) -> Arg {
    const Values x = operands(c);
    const Value result = extreme(op, x[0], x[1]);
    if (!skips_nan || !is_float(result.dtype())) return result;
    return where(is_nan(x[0]), x[1], where(is_nan(x[1]), x[0], result));
  };
}

// A Python integer beyond the tensor's type bounds nothing on that side.
Arg effective_bound(const Arg& bound, DType dtype, bool upper) {
  if (!is_integer(dtype) || !bound.is(Arg::Kind::Int) || !bound.is_constant_number()) return bound;
  const int64_t limit = bound.integer();
  return (upper ? limit > highest_integer(dtype) : limit < lowest_integer(dtype)) ? Arg() : bound;
}

Arg clamp_rule(const Call& c) {
  const DType dtype = result_type({c.at(0), c["min"], c["max"]});
  const Arg low = effective_bound(c["min"], dtype, false);
  const Arg high = effective_bound(c["max"], dtype, true);
  Builder& b = c.builder();
  Value x = cast(c.self(), dtype);
  if (low.is_constant_number() && high.is_constant_number() && low.number() <= high.number() &&
      dtype != DType::Bool) {
    return clamp(x, to_tensor(b, low, dtype), to_tensor(b, high, dtype));
  }
  // Not Clip: its default for a missing bound is finite, and would change an infinity.
  if (!low.is_none()) x = extreme(Op::Max, x, to_tensor(b, low, dtype));
  if (!high.is_none()) x = extreme(Op::Min, x, to_tensor(b, high, dtype));
  return x;
}

Value is_close(const Call& c) {
  const Values x = operands(c);
  Value same = equal(x[0], x[1]);
  if (c.flag("equal_nan") && is_float(x[0].dtype())) {
    same = logical_or(same, logical_and(is_nan(x[0]), is_nan(x[1])));
  }
  const Value reference = widened(x[1]);
  const Value error = abs(widened(x[0]) - reference);
  const Value allowed = abs(reference * c["rtol"].number()) + c["atol"].number();
  return logical_or(same, logical_and(is_finite(error), less_equal(error, allowed)));
}

Value all_of(Value mask) {
  if (mask.numel() == 0) return mask.builder().integer(1, DType::Bool);
  return reduce_all(mask, axis_range(0, mask.rank()));
}

Arg tensors_equal(const Call& c) {
  const Values x = operands(c);
  if (x[0].rank() != x[1].rank()) return false;
  for (int64_t axis = 0; axis < x[0].rank(); ++axis) {
    if (known_different(x[0].dim(axis), x[1].dim(axis))) return false;
  }
  if (x[0].shape() == x[1].shape()) return Arg::scalar_from(all_of(equal(x[0], x[1])));
  Builder& b = c.builder();
  const Value same_shape = all_of(equal(b.sizes(x[0].shape()), b.sizes(x[1].shape())));
  const Dim shared = min(x[0].numel(), x[1].numel());
  const Value first = narrow(flatten(x[0]), 0, 0, shared);
  const Value second = narrow(flatten(x[1]), 0, 0, shared);
  return Arg::scalar_from(logical_and(same_shape, all_of(equal(first, second))));
}

Rule is_infinity(double infinity) {
  return [infinity](const Call& c) -> Arg {
    const Value x = c.self();
    return is_float(x.dtype()) ? equal(x, infinity) : is_infinite(x);
  };
}

Arg replace_non_finite(const Call& c) {
  Value x = c.self();
  if (!is_float(x.dtype())) return x;
  const double highest = highest_float(x.dtype());
  const Value missing = is_nan(x);
  const Value above = equal(x, kInfinity);
  const Value below = equal(x, -kInfinity);
  x = where(above, to_tensor(c.builder(), c["posinf"].value_or(highest), x.dtype()), x);
  x = where(below, to_tensor(c.builder(), c["neginf"].value_or(-highest), x.dtype()), x);
  return where(missing, to_tensor(c.builder(), c["nan"].value_or(0.0), x.dtype()), x);
}

Arg is_member(const Call& c) {
  const Values x = operands(c);
  const Value candidates = flatten(x[1]);
  const Value found = x[0].numel() == 0 || candidates.numel() == 0
                          ? full(c.builder(), x[0].shape(), 0, DType::Bool)
                          : reduce_any(equal(unsqueeze(x[0], {-1}), candidates), {-1});
  return c.flag("invert") ? logical_not(found) : found;
}

void add_choices(LoweringRules& rules) {
  rules.add({"maximum", "max.other"}, extreme_rule(Op::Max, false));
  rules.add({"minimum", "min.other"}, extreme_rule(Op::Min, false));
  rules.add("fmax", extreme_rule(Op::Max, true));
  rules.add("fmin", extreme_rule(Op::Min, true));
  rules.add({"clamp", "clip", "clamp_min", "clamp_max"}, clamp_rule);
  rules.add("where", [](const Call& c) {
    const Values x = promoted(c.builder(), {c["self"], c["other"]});
    return where(cast(c.tensor("condition"), DType::Bool), x[0], x[1]);
  });
  rules.add("masked_fill", [](const Call& c) {
    const Value fill = to_tensor(c.builder(), c["value"], c.self().dtype());
    return where(cast(c.tensor("mask"), DType::Bool), fill, c.self());
  });
  rules.add("nan_to_num", replace_non_finite);
  rules.add("heaviside", [](const Call& c) {
    const Values x = operands(c);
    return where(equal(x[0], 0), x[1], cast(greater(ordered(x[0]), 0), x[0].dtype()));
  });
}

}  // namespace

void add_comparison_rules(LoweringRules& rules) {
  rules.add("eq", [](const Call& c) {
    const Values x = operands(c);
    return equal(x[0], x[1]);
  });
  rules.add({"ne", "not_equal"}, [](const Call& c) {
    const Values x = operands(c);
    return not_equal(x[0], x[1]);
  });
  rules.add({"lt", "less"}, ordering(Op::Less));
  rules.add({"le", "less_equal"}, ordering(Op::LessOrEqual));
  rules.add({"gt", "greater"}, ordering(Op::Greater));
  rules.add({"ge", "greater_equal"}, ordering(Op::GreaterOrEqual));
  rules.add("isclose", is_close);
  rules.add("allclose", [](const Call& c) { return Arg::scalar_from(all_of(is_close(c))); });
  rules.add("equal", tensors_equal);
  rules.add("isin", is_member);

  rules.add("isnan", [](const Call& c) {
    const Value x = c.self();
    return is_float(x.dtype()) ? is_nan(x) : full(c.builder(), x.shape(), 0, DType::Bool);
  });
  rules.add("isinf", [](const Call& c) { return is_infinite(c.self()); });
  rules.add("isfinite", [](const Call& c) { return is_finite(c.self()); });
  rules.add("isposinf", is_infinity(kInfinity));
  rules.add("isneginf", is_infinity(-kInfinity));
  rules.add("isreal",
            [](const Call& c) { return full(c.builder(), c.self().shape(), 1, DType::Bool); });
  rules.add("signbit", [](const Call& c) { return sign_bit(c.self()); });
  add_choices(rules);
}

}  // namespace opcast
