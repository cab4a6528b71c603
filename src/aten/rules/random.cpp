// Random tensors. They have PyTorch's distributions, but come from the runtime's own generator.
#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "aten/parts/numerics.h"
#include "aten/parts/ordering.h"
#include "formulas/default_dtype.h"

namespace opcast {
namespace {

// Draws in float32, the one type in which every runtime can.
Value draw(Op op, Builder& b, const Dims& shape, DType dtype) {
  const Value zeros = full(b, shape, 0, DType::F32);
  return cast(product(shape) == 0 ? zeros : unary(op, zeros), dtype);
}

// In [0, 1).
Value uniform(Builder& b, const Dims& shape, DType dtype = DType::F32) {
  return draw(Op::RandomUniformLike, b, shape, dtype);
}

// With a mean of 1, and never 0.
Value exponential(Value unit) { return maximum(-log(1.0 - unit), 1e-8); }

// The result's type, from `size` or from the tensor that is being filled.
Type requested(const Call& c, DType otherwise = default_dtype()) {
  if (c.has("size")) return {dtype_or(c, otherwise), c["size"].dims()};
  return {dtype_or(c, c.self().dtype()), c.self().shape()};
}

Value parameter(const Call& c, std::string_view name, double otherwise, Value like) {
  return to_tensor(c.builder(), c[name].value_or(otherwise), like.dtype());
}

// A distribution given as a function of a uniform draw, or of a standard normal one.
Rule transformed(Op source, std::function<Value(const Call&, Value)> transform) {
  return [source, transform = std::move(transform)](const Call& c) -> Arg {
    const Type type = requested(c);
    const Value x = draw(source, c.builder(), type.shape, compute_type(floating_type(type.dtype)));
    return cast(transform(c, x), type.dtype);
  };
}

Value located(const Call& c, Value normal) {
  return normal * parameter(c, "std", 1, normal) + parameter(c, "mean", 0, normal);
}

Value between(const Call& c, Value unit) {
  const DType dtype = requested(c).dtype;
  if (is_half(dtype)) {
    // Rounded down to the type's digits, so that the cast cannot reach 1.
    const double steps = 2 / float_epsilon(dtype);
    unit = floor(unit * steps) / steps;
  }
  if (!c.has("to")) return unit;
  const Value low = parameter(c, "from", 0, unit);
  return unit * (parameter(c, "to", 1, unit) - low) + low;
}

Arg normal(const Call& c) {
  if (c.has("size") || c.has("self")) return transformed(Op::RandomNormalLike, located)(c);
  const Values given = promoted(c.builder(), {c["mean"], c["std"]});
  const Dims shape = broadcast_shapes(given[0].shape(), given[1].shape());
  const DType dtype = given[0].dtype();
  return cast(located(c, draw(Op::RandomNormalLike, c.builder(), shape, compute_type(dtype))),
              dtype);
}

Arg integers(const Call& c) {
  Builder& b = c.builder();
  const Type type = requested(c, DType::I64);
  const Arg start = c["low"].value_or(c["from"]).value_or(0);
  Arg end = c["high"].value_or(c["to"]);
  if (end.is_none()) {
    end = is_float(type.dtype) ? static_cast<int64_t>(2 / float_epsilon(type.dtype)) + 1
                               : std::min(highest_integer(type.dtype), Interval::kMax - 1) + 1;
  }
  const Value low = to_tensor(b, start, DType::I64);
  const Value span = to_tensor(b, end, DType::I64) - low;
  // One float32 draw is fine enough for a short span. A long one takes 63 bits from three.
  const auto bits = [&] { return cast(uniform(b, type.shape) * 0x1p21, DType::I64); };
  if (constant_number(span).value_or(kInfinity) <= 0x1p12) {
    const Value offset = cast(uniform(b, type.shape) * cast(span, DType::F32), DType::I64);
    return cast(offset + low, type.dtype);
  }
  Value wide = bits();
  for (int more = 0; more < 2; ++more) wide = wide * (1 << 21) + bits();
  return cast(remainder(wide, span) + low, type.dtype);
}

Arg bernoulli(const Call& c) {
  const Value chance = to_tensor(c.builder(), c["p"].value_or(c.self()), DType::F32);
  return cast(less(uniform(c.builder(), c.self().shape()), chance), c.self().dtype());
}

Arg multinomial(const Call& c) {
  const Value weights = widened(c.self());
  const Dim count = c["num_samples"].dim();
  if (!c.flag("replacement") || count == 1) {
    // The first to arrive among exponential clocks that run at the weights' rates.
    const Value clocks = exponential(uniform(c.builder(), weights.shape(), weights.dtype()));
    return top_k(weights / clocks, count, -1).second;
  }
  const Value totals = cumsum(weights, -1);
  Dims shape = weights.shape();
  shape.back() = count;
  const Value whole = narrow(totals, -1, totals.dim(-1) - 1, 1);
  return insertion_points(totals, (1.0 - uniform(c.builder(), shape, weights.dtype())) * whole,
                          false);
}

}  // namespace

void add_random_rules(LoweringRules& rules) {
  constexpr Op kUniform = Op::RandomUniformLike;
  constexpr Op kNormal = Op::RandomNormalLike;
  rules.add({"rand", "rand_like", "uniform"}, transformed(kUniform, between));
  rules.add({"randn", "randn_like"}, transformed(kNormal, [](const Call&, Value x) { return x; }));
  rules.add({"normal", "normal_functional"}, normal);
  rules.add("log_normal",
            transformed(kNormal, [](const Call& c, Value x) { return exp(located(c, x)); }));
  rules.add("exponential", transformed(kUniform, [](const Call& c, Value x) {
              return exponential(x) / parameter(c, "lambd", 1, x);
            }));
  rules.add("cauchy", transformed(kUniform, [](const Call& c, Value x) {
              const Value standard = unary(Op::Tan, (x - 0.5) * kPi);
              return standard * parameter(c, "sigma", 1, x) + parameter(c, "median", 0, x);
            }));
  rules.add("geometric", transformed(kUniform, [](const Call& c, Value x) {
              return floor(exponential(x) / -std::log1p(-c["p"].number())) + 1;
            }));
  rules.add({"randint", "randint_like", "random"}, integers);
  rules.add("randperm", [](const Call& c) {
    const Dim count = c["n"].dim();
    const Value order = sorted_along(uniform(c.builder(), {count}), 0, count, true, false).indices;
    return cast(order, dtype_or(c, DType::I64));
  });
  rules.add("bernoulli", bernoulli);
  rules.add("multinomial", multinomial);
}

}  // namespace opcast
