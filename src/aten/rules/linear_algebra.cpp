// Determinants, linear systems, factorisations and functions of matrices.
// Where PyTorch raises an error for a singular matrix, the graph gives infinities or NaN.
#include <algorithm>
#include <numbers>

#include "aten/parts/matrices.h"
#include "aten/parts/numerics.h"
#include "aten/parts/reducing.h"

namespace opcast {
namespace {

Value last_axis_product(const Call& c, Value x) { return c.call("prod", {x, -1}); }

// The determinant's factors: U's diagonal, negated wherever rows were exchanged.
Value signed_pivots(const LuFactors& lu) {
  const Value pivots = main_diagonal(lu.packed);
  return where(equal(lu.swaps, iota(pivots.builder(), pivots.dim(-1))), pivots, -pivots);
}

// LAPACK's conventions: int32, and counted from 1.
Value lapack_pivots(const LuFactors& lu) { return cast(lu.swaps + 1, DType::I32); }

Value first_zero_pivot(const LuFactors& lu) {
  const Value zero = equal(main_diagonal(lu.packed), 0);
  if (zero.numel() == 0) return full(zero.builder(), batch_shape(lu.packed), 0, DType::I32);
  const Value first = index_of_extreme(zero, zero.rank() - 1, true, false);
  return cast(where(reduce_any(zero, {-1}), first + 1, 0), DType::I32);
}

LuFactors from_lapack(Value packed, Value pivots) {
  const Value swaps = cast(pivots, DType::I64) - 1;
  return {packed, swaps, order_after(swaps, packed.dim(-2))};
}

LuFactors pivoted_factors(const Call& c) {
  require(!c.has("pivot") || c.flag("pivot"), "PyTorch's CPU kernel always pivots");
  return lu_factors(c.self());
}

Args sign_and_log(const Call& c, const LuFactors& lu) {
  const Value pivots = signed_pivots(lu);
  return {last_axis_product(c, unary(Op::Sign, pivots)),
          sum_over(log(abs(pivots)), {pivots.rank() - 1})};
}

// P, L and U.
Args unpacked(const LuFactors& lu, bool with_pivots, bool with_data) {
  const Value a = lu.packed;
  const Dim rows = a.dim(-2);
  const Dim inner = min(rows, a.dim(-1));
  const Value none = full(a.builder(), {0}, 0, a.dtype());
  const Value ones = identity_like(a, rows, inner);
  const Value lower = where(equal(ones, 1), 1, triangle(narrow(a, -1, 0, inner), false));
  return {with_pivots ? transposed(permuted_rows(identity_like(a, rows, rows), lu.order)) : none,
          with_data ? lower : none, with_data ? triangle(narrow(a, -2, 0, inner), true) : none};
}

// A X = B, or X A = B if the call's `left` is false.
Value solve_sided(const Call& c, const LuFactors& lu, Value b) {
  const bool adjoint = c.flag("adjoint");
  if (!c.has("left") || c.flag("left")) return lu_solution(lu, b, adjoint);
  return transposed(lu_solution(lu, transposed(b), !adjoint));
}

Value solve(const Call& c, const LuFactors& lu) {
  const Value a = lu.packed;
  const Value b = c.tensor("B");
  bool is_vector = b.rank() == a.rank() - 1;
  for (int64_t axis = 0; is_vector && axis < b.rank(); ++axis) {
    is_vector = !known_different(b.dim(axis), a.dim(axis));
  }
  if (b.rank() > 1 && is_vector) {
    require(b.shape() == batch_shape(a, {a.dim(-2)}),
            "whether B holds vectors or matrices depends on dynamic sizes", "unsqueeze B");
  }
  if (b.rank() > 1 && !is_vector) return solve_sided(c, lu, b);
  return squeeze(solve_sided(c, lu, unsqueeze(b, {-1})), {-1});
}

Arg solve_triangular(const Call& c) {
  const bool upper = c.flag("upper");
  const bool unit = c.flag("unitriangular");
  if (c.flag("left")) return triangular_solution(c.self(), c.tensor("B"), upper, unit);
  return transposed(
      triangular_solution(transposed(c.self()), transposed(c.tensor("B")), !upper, unit));
}

Arg legacy_triangular_solve(const Call& c) {
  const Value a = c.tensor("A");
  const bool flips = c.flag("transpose");
  const Value x = triangular_solution(flips ? transposed(a) : a, c.self(), c.flag("upper") != flips,
                                      c.flag("unitriangular"));
  return Args{x, expand(a, batch_shape(x, {a.dim(-2), a.dim(-1)}))};
}

Value as_lower(const Call& c, Value matrix) {
  return c.flag("upper") ? transposed(matrix) : matrix;
}

Value cholesky_solution(Value lower, Value b) {
  return triangular_solution(transposed(lower), triangular_solution(lower, b, false), true);
}

Arg qr(const Call& c) {
  const Value a = c.self();
  const std::string mode = c["mode"].value_or(c.flag("some") ? "reduced" : "complete").string();
  const Reflectors q = qr_reflectors(a);
  const Dim inner = mode == "complete" ? a.dim(-2) : q.tau.dim(-1);
  const Value r = triangle(narrow(q.packed, -2, 0, inner), true);
  if (mode == "r") return Args{full(c.builder(), {0}, 0, a.dtype()), r};
  return Args{apply_reflectors(q, identity_like(a, a.dim(-2), inner), false), r};
}

Arg multiply_by_reflectors(const Call& c) {
  const Reflectors q = {c.self(), c.at(1).tensor()};
  const Value other = c.at(2).tensor();
  if (c.flag("left")) return apply_reflectors(q, other, c.flag("transpose"));
  return transposed(apply_reflectors(q, transposed(other), !c.flag("transpose")));
}

Value matrix_power(Value matrix, uint64_t exponent) {
  if (exponent == 0) return identity_like(matrix, matrix.dim(-1), matrix.dim(-1));
  if (exponent == 1) return matrix;
  const Value half = matrix_power(matrix, exponent / 2);
  const Value even = matrix_product(half, half);
  return exponent % 2 == 0 ? even : matrix_product(even, matrix);
}

// Halves each matrix until its Taylor series is short, and squares the sum as often.
Arg matrix_exponential(const Call& c) {
  if (c.self().numel() == 0) return c.self();
  const Value a = widened(c.self());
  const Value norm = reduce_max(reduce_sum(abs(a), {-2}, true), {-1}, true);
  const Value halvings =
      where(is_finite(norm), unary(Op::Ceil, log(maximum(norm, 1)) * std::numbers::log2e), 0);
  const Value small = a * pow(0.5, halvings);
  const Value one = identity_like(a, a.dim(-1), a.dim(-1));
  Value sum = one;
  for (int term = a.dtype() == DType::F64 ? 18 : 10; term > 0; --term) {
    sum = one + matmul(small, sum) / term;
  }
  const Value rounds = cast(reduce_max(halvings, axis_range(0, a.rank())), DType::I64);
  const Values result =
      loop(c.builder(), rounds, Value(), {sum}, [&](Value round, const Values& x) {
        const Value pending = less(cast(round, a.dtype()), halvings);
        return LoopStep{{where(pending, matmul(x[0], x[0]), x[0])}, {}, Value()};
      });
  return cast(result[0], c.self().dtype());
}

Arg vandermonde(const Call& c) {
  const Value x = with_an_axis(c.self());
  const Dim count = c["N"].value_or(x.dim(-1)).dim();
  const Value base = unsqueeze(is_float(x.dtype()) ? x : cast(x, DType::I64), {-1});
  const Value factors = where(equal(iota(c.builder(), count), 0), 1, base);
  const Value powers = c.call("cumprod", {factors, -1});
  return c.has("increasing") && !c.flag("increasing") ? flip(powers, {-1}) : powers;
}

Arg tensor_inverse(const Call& c) {
  const Value x = c.self();
  const int64_t split = c["ind"].integer();
  require(split > 0 && split <= x.rank(), "ind is not within the tensor's rank");
  Dims shape = x.shape();
  std::rotate(shape.begin(), shape.begin() + split, shape.end());
  const Dim size = reduced_count(x, axis_range(0, split));
  return reshape(inverse(reshape(x, {size, size})), shape);
}

Arg tensor_solve(const Call& c) {
  const Value b = c.tensor("other");
  Ints order = axis_range(0, c.self().rank());
  for (const int64_t moved : c["dims"].ints()) {
    std::erase(order, wrap_axis(moved, c.self().rank()));
    order.push_back(wrap_axis(moved, c.self().rank()));
  }
  const Value a = transpose(c.self(), order);
  require(b.rank() <= a.rank(), "the right-hand side has too many axes");
  const Value x =
      lu_solution(lu_factors(reshape(a, {b.numel(), b.numel()})), reshape(b, {b.numel(), 1}));
  return reshape(x, Dims(a.shape().begin() + b.rank(), a.shape().end()));
}

void add_determinants(LoweringRules& rules) {
  rules.add({"linalg_det", "det"}, [](const Call& c) {
    return last_axis_product(c, signed_pivots(lu_factors(c.self())));
  });
  rules.add("_linalg_det", [](const Call& c) {
    const LuFactors lu = lu_factors(c.self());
    return Args{last_axis_product(c, signed_pivots(lu)), lu.packed, lapack_pivots(lu)};
  });
  rules.add({"linalg_slogdet", "slogdet"},
            [](const Call& c) { return sign_and_log(c, lu_factors(c.self())); });
  rules.add("_linalg_slogdet", [](const Call& c) {
    const LuFactors lu = lu_factors(c.self());
    const Args parts = sign_and_log(c, lu);
    return Args{parts[0], parts[1], lu.packed, lapack_pivots(lu)};
  });
  rules.add("logdet", [](const Call& c) {
    const Args parts = sign_and_log(c, lu_factors(c.self()));
    return where(less(parts[0].tensor(), 0), kNaN, parts[1].tensor());
  });
}

void add_systems(LoweringRules& rules) {
  rules.add({"linalg_inv", "inverse"}, [](const Call& c) { return inverse(c.self()); });
  rules.add("linalg_inv_ex", [](const Call& c) {
    return Args{inverse(c.self()), first_zero_pivot(lu_factors(c.self()))};
  });
  rules.add("linalg_solve", [](const Call& c) { return solve(c, lu_factors(c.self())); });
  rules.add("linalg_solve_ex", [](const Call& c) {
    const LuFactors lu = lu_factors(c.self());
    return Args{solve(c, lu), first_zero_pivot(lu)};
  });
  rules.add("_linalg_solve_ex", [](const Call& c) {
    const LuFactors lu = lu_factors(c.self());
    return Args{solve(c, lu), lu.packed, lapack_pivots(lu), first_zero_pivot(lu)};
  });
  rules.add("_linalg_check_errors", [](const Call&) { return Arg(); });
  rules.add("linalg_solve_triangular", solve_triangular);
  rules.add("triangular_solve", legacy_triangular_solve);
  rules.add("linalg_lu_solve", [](const Call& c) {
    return solve_sided(c, from_lapack(c.tensor("LU"), c.tensor("pivots")), c.tensor("B"));
  });
  rules.add("lu_solve", [](const Call& c) {
    return lu_solution(from_lapack(c.tensor("LU_data"), c.tensor("LU_pivots")), c.self());
  });
  rules.add("cholesky_solve", [](const Call& c) {
    return cholesky_solution(as_lower(c, c.tensor("input2")), c.self());
  });
  rules.add("cholesky_inverse", [](const Call& c) {
    const Value a = c.self();
    return cholesky_solution(as_lower(c, a), identity_like(a, a.dim(-1), a.dim(-1)));
  });
  rules.add("linalg_tensorinv", tensor_inverse);
  rules.add("linalg_tensorsolve", tensor_solve);
}

void add_factorisations(LoweringRules& rules) {
  rules.add("linalg_lu_factor", [](const Call& c) {
    const LuFactors lu = pivoted_factors(c);
    return Args{lu.packed, lapack_pivots(lu)};
  });
  rules.add({"linalg_lu_factor_ex", "_lu_with_info"}, [](const Call& c) {
    const LuFactors lu = pivoted_factors(c);
    return Args{lu.packed, lapack_pivots(lu), first_zero_pivot(lu)};
  });
  rules.add("linalg_lu", [](const Call& c) { return unpacked(pivoted_factors(c), true, true); });
  rules.add("lu_unpack", [](const Call& c) {
    const bool pivots = c.flag("unpack_pivots");
    const LuFactors lu =
        pivots ? from_lapack(c.self(), c.tensor("LU_pivots")) : LuFactors{c.self()};
    return unpacked(lu, pivots, c.flag("unpack_data"));
  });
  rules.add({"linalg_cholesky", "cholesky"}, [](const Call& c) {
    return as_lower(c, cholesky_factor(as_lower(c, c.self())).lower);
  });
  rules.add("linalg_cholesky_ex", [](const Call& c) {
    const CholeskyFactor factor = cholesky_factor(as_lower(c, c.self()));
    return Args{as_lower(c, factor.lower), cast(factor.failed, DType::I32)};
  });
  rules.add({"linalg_qr", "qr"}, qr);
  rules.add("geqrf", [](const Call& c) {
    const Reflectors q = qr_reflectors(c.self());
    return Args{q.packed, q.tau};
  });
  rules.add({"linalg_householder_product", "orgqr"}, [](const Call& c) {
    const Value a = c.self();
    return apply_reflectors({a, c.at(1).tensor()}, identity_like(a, a.dim(-2), a.dim(-1)), false);
  });
  rules.add("ormqr", multiply_by_reflectors);
}

}  // namespace

void add_linear_algebra_rules(LoweringRules& rules) {
  add_determinants(rules);
  add_systems(rules);
  add_factorisations(rules);
  rules.add({"linalg_matrix_power", "matrix_power"}, [](const Call& c) {
    const int64_t n = c["n"].integer();
    const auto bits = static_cast<uint64_t>(n);
    return n < 0 ? matrix_power(inverse(c.self()), 0 - bits) : matrix_power(c.self(), bits);
  });
  rules.add({"linalg_matrix_exp", "matrix_exp"}, matrix_exponential);
  rules.add({"linalg_vander", "vander"}, vandermonde);
  rules.add("trace", [](const Call& c) { return c.aten("sum", {main_diagonal(c.self())}); });
}

}  // namespace opcast
