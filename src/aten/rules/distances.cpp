// Norms of vectors and matrices, and the distances that they give.
#include <cmath>

#include "aten/parts/matrices.h"
#include "aten/parts/numerics.h"
#include "aten/parts/reducing.h"

namespace opcast {
namespace {

Value norm_of_vectors(const Call& c, const Arg& order) {
  const DType result = dtype_or(c, c.self().dtype());
  require(is_float(result), "a norm needs a floating-point type");
  const Value x = widened(cast(c.self(), result));
  const Ints axes = reduction_axes(c["dim"], x);
  return cast(vector_norm(x, order.value_or(2).number(), axes, c.flag("keepdim")), result);
}

Value norm_of_matrices(const Call& c, const Arg& order) {
  const DType result = dtype_or(c, c.self().dtype());
  const Value x = widened(cast(c.self(), result));
  const Ints dim = c.has("dim") ? c["dim"].ints() : Ints{-2, -1};
  require(dim.size() == 2 && x.rank() >= 2, "a matrix norm needs two axes");
  const Ints axes = reduction_axes(dim, x);
  const bool named = order.is(Arg::Kind::String);
  const double p = named ? 1 : order.number();
  Value norm;
  if (named && order.string() == "fro") {
    norm = vector_norm(x, 2, axes);
  } else if (named || std::abs(p) == 2) {
    const Value values =
        c.call("linalg_svdvals", {move_axis(move_axis(x, axes[1], -1), axes[0], -2)});
    norm = vector_norm(values, named ? 1 : p * kInfinity, {values.rank() - 1});
  } else {
    require(std::abs(p) == 1 || std::isinf(p), "PyTorch has no matrix norm of this order");
    const int64_t summed = wrap_axis(dim[std::isinf(p) ? 1 : 0], x.rank());
    norm = vector_norm(vector_norm(x, 1, {summed}, true), p * kInfinity, axes);
  }
  return cast(c.flag("keepdim") ? unsqueeze(norm, axes) : norm, result);
}

Arg any_norm(const Call& c) {
  const size_t axes = c.has("dim") ? c["dim"].ints().size() : c.self().shape().size();
  return c.has("ord") && axes == 2 ? norm_of_matrices(c, c["ord"]) : norm_of_vectors(c, c["ord"]);
}

Ints axes_except(int64_t kept, Value x) {
  Ints axes = axis_range(0, x.rank());
  std::erase(axes, kept);
  return axes;
}

Arg renorm(const Call& c) {
  const Value x = widened(c.self());
  const double limit = c["maxnorm"].number();
  const Value norm = vector_norm(x, c["p"].number(), axes_except(c.axis("dim", x), x), true);
  return cast(x * where(greater(norm, limit), limit / (norm + 1e-7), 1), c.self().dtype());
}

Value row_norms(Value x, double order, bool keep_dims = false) {
  return vector_norm(x, order, reduction_axes(-1, x), keep_dims);
}

// Between each row of x1 and each row of x2.
Arg all_distances(const Call& c) {
  const Value a = widened(c.at(0).tensor());
  const Value b = widened(c.at(1).tensor());
  const double order = c["p"].value_or(2).number();
  const int64_t mode = c["compute_mode"].value_or(0).integer();
  // As in PyTorch, many rows go through a product: it needs far less memory, but cancels.
  const bool few = known_le(a.dim(-2), 25) && known_le(b.dim(-2), 25);
  Value distances;
  if (order == 2 && mode != 2 && !few && a.numel() != 0 && b.numel() != 0) {
    // Distances do not depend on the origin, and less cancels when it lies among the points.
    const Value origin = reduce_mean(b, {-2}, true);
    const Value from = a - origin;
    const Value to = transposed(b - origin);
    const Value lengths = reduce_sum(square(from), {-1}, true) + reduce_sum(square(to), {-2}, true);
    distances = sqrt(maximum(lengths - matmul(from, to) * 2, 0));
  } else {
    distances = row_norms(unsqueeze(a, {-2}) - unsqueeze(b, {-3}), order);
  }
  return cast(distances, c.at(0).tensor().dtype());
}

// Between the rows i < j of one matrix.
Arg distances_within(const Call& c) {
  Builder& b = c.builder();
  const Value x = widened(c.self());
  const Dim count = x.dim(0);
  const Dim pairs = floor_div(count * (count - 1), 2);
  if (pairs == 0) return full(b, {0}, 0, c.self().dtype());
  const Value above = less(unsqueeze(iota(b, count), {1}), iota(b, count));
  const Value ends = reshape(emit(Op::NonZero, {above}), {2, pairs});
  const Value gaps = gather(x, select(ends, 0, 0), 0) - gather(x, select(ends, 0, 1), 0);
  return cast(row_norms(gaps, c["p"].number()), c.self().dtype());
}

Arg cosine_similarity(const Call& c) {
  const Values x = promoted(c.builder(), {c.at(0), c.at(1)});
  const Dims shape = broadcast_shapes(x[0].shape(), x[1].shape());
  const Ints axes = reduction_axes(c["dim"], expand(x[0], shape));
  const auto unit = [&](Value vector) {
    const Value wide = expand(widened(vector), shape);
    return wide / maximum(vector_norm(wide, 2, axes, true), c["eps"].number());
  };
  const Value first = unit(x[0]);
  return cast(sum_over(first * unit(x[1]), axes), x[0].dtype());
}

}  // namespace

void add_distances_rules(LoweringRules& rules) {
  rules.add("linalg_vector_norm", [](const Call& c) { return norm_of_vectors(c, c["ord"]); });
  rules.add({"norm", "frobenius_norm"}, [](const Call& c) { return norm_of_vectors(c, c["p"]); });
  rules.add("linalg_matrix_norm", [](const Call& c) { return norm_of_matrices(c, c["ord"]); });
  rules.add("nuclear_norm", [](const Call& c) { return norm_of_matrices(c, "nuc"); });
  rules.add("linalg_norm", any_norm);
  rules.add("renorm", renorm);
  rules.add("dist", [](const Call& c) {
    return c.aten("linalg_vector_norm", {c.call("sub", {c.at(0), c.at(1)}), c["p"]});
  });
  rules.add("pairwise_distance", [](const Call& c) {
    const Value gap = c.call("sub", {c.at(0), c.at(1)});
    const Value norms =
        row_norms(widened(gap) + c["eps"].number(), c["p"].number(), c.flag("keepdim"));
    return cast(norms, floating_type(gap.dtype()));
  });
  rules.add({"cdist", "_cdist_forward", "_euclidean_dist"}, all_distances);
  rules.add({"pdist", "_pdist_forward"}, distances_within);
  rules.add("cosine_similarity", cosine_similarity);
}

}  // namespace opcast
