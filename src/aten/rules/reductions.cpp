// Sums, products, extremes and scans along axes.
#include "aten/parts/numerics.h"
#include "aten/parts/reducing.h"

namespace opcast {
namespace {

Ints axes_of(const Call& c) { return reduction_axes(c["dim"], c.self()); }

// Integers and bools accumulate in int64 unless a dtype is given.
DType total_type(const Call& c) {
  const DType dtype = c.self().dtype();
  return dtype_or(c, is_integer_or_bool(dtype) ? DType::I64 : dtype);
}

// `x` converted to the result's type, and then to the type that accumulates it.
Value terms(Value x, DType result) {
  return cast(cast(x, result), result == DType::Bool ? DType::I64 : compute_type(result));
}

Value without_nan(Value x) { return is_float(x.dtype()) ? where(is_nan(x), 0, x) : x; }

Value total(const Call& c, Value x) {
  const DType result = total_type(c);
  return cast(sum_over(terms(x, result), axes_of(c), c.flag("keepdim")), result);
}

Arg multiply_out(const Call& c) {
  const DType result = total_type(c);
  const Value x = terms(c.self(), result);
  return cast(x.numel() == 0 ? reduced_full(x, axes_of(c), c.flag("keepdim"), 1)
                             : reduce(Op::ReduceProd, x, axes_of(c), c.flag("keepdim")),
              result);
}

Arg mean(const Call& c) {
  const DType result = dtype_or(c, c.self().dtype());
  require(is_float(result), "a mean needs a floating-point type", "pass dtype=torch.float32");
  const Value x = cast(c.self(), compute_type(result));
  return cast(mean_over(x, axes_of(c), c.flag("keepdim")), result);
}

Arg mean_without_nan(const Call& c) {
  const DType result = dtype_or(c, c.self().dtype());
  const Value x = terms(c.self(), result);
  const Value count =
      sum_over(cast(logical_not(is_nan(x)), x.dtype()), axes_of(c), c.flag("keepdim"));
  return cast(sum_over(without_nan(x), axes_of(c), c.flag("keepdim")) / count, result);
}

Value extreme(const Call& c, bool largest) {
  const Value x = c.self();
  const Ints axes = axes_of(c);
  const bool keep = c.flag("keepdim");
  require(reduced_count(x, axes) != 0, "an empty axis has no largest or smallest element");
  if (x.numel() == 0) return reduced_full(x, axes, keep, 0);
  if (x.dtype() == DType::Bool)
    return largest ? reduce_any(x, axes, keep) : reduce_all(x, axes, keep);
  return extreme_over(x, axes, largest, keep);
}

Value extreme_index(const Call& c, bool largest) {
  const Value x = c.self();
  if (c.has("dim")) return index_of_extreme(x, c.axis("dim", x), largest, c.flag("keepdim"), true);
  const Value index = index_of_extreme(flatten(x), 0, largest, false, true);
  return c.flag("keepdim") ? reshape(index, Dims(x.shape().size(), Dim(1))) : index;
}

Rule quantifier(bool every) {
  return [every](const Call& c) -> Arg {
    const Value x = cast(c.self(), DType::Bool);
    // Here alone, an empty list of axes reduces nothing.
    const Ints axes = c["dim"].is_list() && c["dim"].items().empty() ? Ints{} : axes_of(c);
    const bool keep = c.flag("keepdim");
    Value result = every ? reduce_all(x, axes, keep) : reduce_any(x, axes, keep);
    if (x.numel() == 0) result = reduced_full(x, axes, keep, every);
    return c.self().dtype() == DType::U8 ? cast(result, DType::U8) : result;
  };
}

Arg sum_to_size(const Call& c) {
  const Value x = c.self();
  const Dims shape = c["size"].dims();
  const int64_t leading = x.rank() - static_cast<int64_t>(shape.size());
  require(leading >= 0, "the size has more axes than the tensor");
  Ints axes = axis_range(0, leading);
  for (int64_t axis = leading; axis < x.rank(); ++axis) {
    const bool collapses = shape[static_cast<size_t>(axis - leading)] == 1 && x.dim(axis) != 1;
    if (collapses) axes.push_back(axis);
  }
  if (axes.empty()) return x;
  const Value sum = sum_over(terms(x, total_type(c)), axes, true);
  return reshape(cast(sum, total_type(c)), shape);
}

Arg running_sum(const Call& c) {
  const DType result = total_type(c);
  const Value x = terms(c.self(), result);
  return cast(x.rank() == 0 || x.numel() == 0 ? x : cumsum(x, c.axis("dim", x)), result);
}

Value running(const Call& c, Value x, const std::function<Value(Value, Value)>& combine) {
  return scan({x}, c.axis("dim", x), [&](const Values& earlier, const Values& later) {
    return Values{combine(earlier[0], later[0])};
  })[0];
}

// Of equal values the last one wins, and so does a NaN.
Rule running_extreme(Op at_least) {
  return [at_least](const Call& c) -> Arg {
    const Value x = ordered(c.self());
    Builder& b = c.builder();
    if (x.rank() == 0) return Args{c.self(), b.integer(0)};
    const int64_t axis = c.axis("dim", x);
    const Value positions = expand(iota_along(b, x.dim(axis), axis, x.rank()), x.shape());
    const Values best = scan({x, positions}, axis, [&](const Values& earlier, const Values& later) {
      Value wins = binary(at_least, later[0], earlier[0]);
      if (is_float(x.dtype())) wins = logical_or(wins, is_nan(later[0]));
      return Values{where(wins, later[0], earlier[0]), where(wins, later[1], earlier[1])};
    });
    return Args{cast(best[0], c.self().dtype()), best[1]};
  };
}

void add_extremes(LoweringRules& rules) {
  rules.add({"amax", "max."}, [](const Call& c) { return extreme(c, true); });
  rules.add({"amin", "min."}, [](const Call& c) { return extreme(c, false); });
  rules.add({"aminmax", "_aminmax"}, [](const Call& c) {
    return Args{extreme(c, false), extreme(c, true)};
  });
  rules.add("argmax", [](const Call& c) { return extreme_index(c, true); });
  rules.add("argmin", [](const Call& c) { return extreme_index(c, false); });
  rules.add("max.dim", [](const Call& c) {
    return Args{extreme(c, true), extreme_index(c, true)};
  });
  rules.add("min.dim", [](const Call& c) {
    return Args{extreme(c, false), extreme_index(c, false)};
  });
}

void add_scans(LoweringRules& rules) {
  rules.add("cumsum", running_sum);
  rules.add("cumprod", [](const Call& c) {
    const auto times = [](Value a, Value b) { return a * b; };
    return cast(running(c, terms(c.self(), total_type(c)), times), total_type(c));
  });
  rules.add({"logcumsumexp", "_logcumsumexp"}, [](const Call& c) {
    return cast(running(c, widened(c.self()), log_add_exp), c.self().dtype());
  });
  rules.add("cummax", running_extreme(Op::GreaterOrEqual));
  rules.add("cummin", running_extreme(Op::LessOrEqual));
}

}  // namespace

void add_reductions_rules(LoweringRules& rules) {
  rules.add("sum", [](const Call& c) { return total(c, c.self()); });
  rules.add("nansum", [](const Call& c) { return total(c, without_nan(c.self())); });
  rules.add("sum_to_size", sum_to_size);
  rules.add("prod", multiply_out);
  rules.add("mean", mean);
  rules.add("nanmean", mean_without_nan);
  rules.add("count_nonzero", [](const Call& c) {
    return sum_over(cast(cast(c.self(), DType::Bool), DType::I64), axes_of(c));
  });
  rules.add({"all", "_is_all_true"}, quantifier(true));
  rules.add({"any", "_is_any_true"}, quantifier(false));
  rules.add({"logsumexp", "special_logsumexp"}, [](const Call& c) {
    const Value result = log_sum_exp(widened(c.self()), axes_of(c), c.flag("keepdim"));
    return cast(result, floating_type(c.self().dtype()));
  });
  add_extremes(rules);
  add_scans(rules);
}

}  // namespace opcast
