// Moments, and the differences and integrals of sampled functions.
#include "aten/parts/matrices.h"
#include "aten/parts/numerics.h"
#include "aten/parts/reducing.h"

namespace opcast {
namespace {

Value correction_of(const Call& c, Value like) {
  const Arg given = c.has("unbiased") ? c["unbiased"] : c["correction"].value_or(1);
  return to_tensor(c.builder(), given, like.dtype());
}

Rule spread(bool takes_root, bool with_mean) {
  return [takes_root, with_mean](const Call& c) -> Arg {
    const DType dtype = c.self().dtype();
    const Value x = widened(c.self());
    const Ints axes = reduction_axes(c["dim"], x);
    const bool keep = c.flag("keepdim");
    const Value mean = mean_over(x, axes, true);
    const Value squares = square(x - mean);
    const Value correction = correction_of(c, x);
    Value result;
    if (constant_number(correction) == 0 || x.numel() == 0) {
      result = mean_over(squares, axes, keep);
    } else {
      const Value freedom = maximum(size_like(x, reduced_count(x, axes)) - correction, 0);
      result = sum_over(squares, axes, keep) / freedom;
    }
    result = cast(takes_root ? sqrt(result) : result, dtype);
    if (!with_mean) return result;
    return Args{result, cast(keep || axes.empty() ? mean : squeeze(mean, axes), dtype)};
  };
}

// Always a matrix, with a row and a column for each variable.
Value covariance(const Call& c) {
  Value x = widened(c.self());
  if (x.rank() < 2) x = reshape(x, {1, x.numel()});
  const auto weights_of = [&](std::string_view name) {
    return c.has(name) ? cast(flatten(c.tensor(name)), x.dtype())
                       : full(c.builder(), {x.dim(1)}, 1, x.dtype());
  };
  const Value weights = weights_of("fweights") * weights_of("aweights");
  const Value total = sum_all(weights);
  Value correction = correction_of(c, x);
  if (c.has("aweights"))
    correction = correction * sum_all(weights * weights_of("aweights")) / total;
  const Value centred = x - sum_over(x * weights, {1}, true) / total;
  return matrix_product(centred, transposed(centred * weights)) / maximum(total - correction, 0);
}

Value squeezed_result(const Call& c, Value matrix) {
  const Dim variables = matrix.dim(0);
  const Value result = cast(matrix, floating_type(result_type({c.self(), c["aweights"]})));
  return variables == 1 ? reshape(result, {}) : result;
}

Arg correlation(const Call& c) {
  const Value matrix = covariance(c);
  if (matrix.dim(0) == 1) return squeezed_result(c, matrix / matrix);
  const Value deviation = sqrt(main_diagonal(matrix));
  return squeezed_result(c, clamp(matrix / unsqueeze(deviation, {1}) / deviation, -1, 1));
}

Value heads(Value x, int64_t axis) { return narrow(x, axis, 0, max(x.dim(axis) - 1, 0)); }
Value tails(Value x, int64_t axis) {
  return narrow(x, axis, min(x.dim(axis), 1), max(x.dim(axis) - 1, 0));
}

Value differences(Value x, int64_t axis) {
  return binary(x.dtype() == DType::Bool ? Op::Xor : Op::Sub, tails(x, axis), heads(x, axis));
}

Arg repeated_differences(const Call& c) {
  const int64_t times = c["n"].integer();
  if (times == 0) return c.self();
  const int64_t axis = c.axis("dim", c.self());
  Values parts = promoted(c.builder(), {c["prepend"], c.self(), c["append"]});
  std::erase(parts, Value());
  Value x = concat(parts, axis);
  constexpr int64_t kHighestOrder = 4096;
  for (int64_t order = 0; order < times && x.dim(axis) != 0; ++order) {
    require(order < kHighestOrder, "the order of the difference is too high");
    x = differences(x, axis);
  }
  return x;
}

// A vector laid along `axis` of `like`.
Value along(Value vector, int64_t axis, Value like) {
  Dims shape(like.shape().size(), Dim(1));
  shape[static_cast<size_t>(axis)] = vector.dim(0);
  return reshape(vector, shape);
}

Rule trapezoid(bool running) {
  return [running](const Call& c) -> Arg {
    const Value y = c.tensor("y");
    const int64_t axis = c.axis("dim", y);
    Arg widths = c["dx"];
    if (c.has("x")) {
      const Value x = c.tensor("x");
      widths = differences(x.rank() == 1 ? along(x, axis, y) : x, axis - y.rank());
    }
    const Value areas = c.call("mul", {heads(y, axis) + tails(y, axis), widths});
    const Value twice =
        c.call(running ? "cumsum" : "sum",
               {areas, running ? Arg(axis - y.rank()) : Arg(Ints{axis - y.rank()})});
    // With nothing to integrate, PyTorch keeps even an integer type.
    if (!running && y.dim(axis) == 0) return cast(twice, y.dtype());
    return c.call("div", {twice, 2});
  };
}

// Second-order differences inside. `spacing` is a step, or a vector of coordinates.
Value derivative(const Call& c, int64_t axis, const Arg& spacing) {
  const Value y = c.self();
  const bool uneven = spacing.is_tensor();
  const DType result =
      floating_type(uneven ? promote_types(y.dtype(), spacing.tensor().dtype()) : y.dtype());
  const DType working = compute_type(result);
  const Dim gaps = y.dim(axis) - 1;
  const Value steps = along(uneven ? cast(differences(spacing.tensor(), 0), working)
                                   : expand(to_tensor(c.builder(), spacing, working), {gaps}),
                            axis, y);
  const Value slopes = differences(cast(y, working), axis) / steps;
  // Half the second derivative of the parabola through each three points.
  const Value bend = differences(slopes, axis) / (heads(steps, axis) + tails(steps, axis));
  const Value inside = heads(slopes, axis) + bend * heads(steps, axis);
  const auto first = [&](Value x) { return narrow(x, axis, 0, 1); };
  const auto last = [&](Value x) { return narrow(x, axis, x.dim(axis) - 1, 1); };
  Value start = first(slopes);
  Value end = last(slopes);
  if (c["edge_order"].integer() == 2) {
    start = start - first(bend) * first(steps);
    end = end + last(bend) * last(steps);
  }
  return cast(concat({start, inside, end}, axis), result);
}

Arg gradient(const Call& c) {
  const Ints axes = c.has("dim") ? c["dim"].ints() : axis_range(0, c.self().rank());
  const Arg spacing = c["spacing"].value_or(1);
  const Args spacings = spacing.is_list() ? spacing.items() : Args(axes.size(), spacing);
  require(spacings.size() == axes.size() && c.self().rank() > 0, "each axis needs one spacing");
  Values results;
  for (size_t i = 0; i < axes.size(); ++i) {
    results.push_back(derivative(c, wrap_axis(axes[i], c.self().rank()), spacings[i]));
  }
  return results;
}

}  // namespace

void add_statistics_rules(LoweringRules& rules) {
  rules.add("var", spread(false, false));
  rules.add("std", spread(true, false));
  rules.add("var_mean", spread(false, true));
  rules.add("std_mean", spread(true, true));
  rules.add("cov", [](const Call& c) { return squeezed_result(c, covariance(c)); });
  rules.add("corrcoef", correlation);
  rules.add("diff", repeated_differences);
  rules.add({"trapezoid", "trapz"}, trapezoid(false));
  rules.add("cumulative_trapezoid", trapezoid(true));
  rules.add("gradient", gradient);
}

}  // namespace opcast
