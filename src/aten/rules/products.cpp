// Products of vectors and matrices.
#include <algorithm>

#include "aten/parts/numerics.h"
#include "aten/parts/reducing.h"

namespace opcast {
namespace {

Value tensor_at(const Call& c, size_t position) {
  const Value x = c.at(position).tensor();
  return c.has("out_dtype") ? cast(x, c["out_dtype"].dtype()) : x;
}

Arg product_rule(const Call& c) {
  const Value a = tensor_at(c, 0);
  return matrix_product(a, tensor_at(c, 1));
}

bool fits_gemm(Value a, Value b) {
  return is_float(a.dtype()) && a.rank() == 2 && b.rank() == 2 && a.numel() != 0 && b.numel() != 0;
}

// beta * self + alpha * product. With a beta of 0, self is not even read.
Value accumulated(const Call& c, Value product) {
  const Value term = scaled(product, c["alpha"]);
  if (is_number(c["beta"], 0)) return term;
  const Value base = scaled(cast(c.self(), term.dtype()), c["beta"]);
  return term.dtype() == DType::Bool ? logical_or(term, base) : term + base;
}

Value add_product(const Call& c) {
  const Value a = tensor_at(c, 1);
  const Value b = tensor_at(c, 2);
  if (fits_gemm(a, b) && is_number(c["alpha"], 1) && is_number(c["beta"], 1)) {
    return emit(Op::Gemm, {a, b, tensor_at(c, 0)});
  }
  return accumulated(c, matrix_product(a, b));
}

Arg linear(const Call& c) {
  const Value x = c.self();
  const Value weight = c.tensor("weight");
  const Value bias = c["bias"].tensor();
  if (bias && bias.rank() == 1 && fits_gemm(x, weight)) {
    return emit(Op::Gemm, {x, weight, bias}, {{"transB", 1}});
  }
  const Value product = matrix_product(x, weight.rank() == 2 ? swap_axes(weight, 0, 1) : weight);
  return bias ? product + bias : product;
}

Arg bilinear(const Call& c) {
  const Args operands = {c["input1"], c["weight"], c["input2"]};
  const Value product = c.call("einsum", {"...i,oij,...j->...o", operands});
  return c.has("bias") ? product + c.tensor("bias") : product;
}

Value outer_product(const Call& c, Value column, Value row) {
  return c.call("mul", {unsqueeze(column, {1}), row});
}

Value contract(Value a, Value b, Ints a_axes, Ints b_axes) {
  require(a_axes.size() == b_axes.size(), "the two lists of axes differ in length");
  require(a.dtype() == b.dtype(), "PyTorch takes its operands in one dtype",
          "convert one of them with .to(dtype)");
  Dims a_shape = a.shape();
  Dims b_shape = b.shape();
  for (size_t i = 0; i < a_axes.size(); ++i) {
    a_axes[i] = wrap_axis(a_axes[i], a.rank());
    b_axes[i] = wrap_axis(b_axes[i], b.rank());
    const Dim size = broadcast(a.dim(a_axes[i]), b.dim(b_axes[i]));
    a_shape[static_cast<size_t>(a_axes[i])] = b_shape[static_cast<size_t>(b_axes[i])] = size;
  }
  Dims shape;
  // As a matrix whose columns run over the contracted axes. The other axes join `shape`.
  const auto as_matrix = [&shape](Value x, const Ints& contracted) {
    Ints order = axis_range(0, x.rank());
    for (const int64_t axis : contracted) std::erase(order, axis);
    for (const int64_t axis : order) shape.push_back(x.dim(axis));
    const Dims sizes = {reduced_count(x, order), reduced_count(x, contracted)};
    order.insert(order.end(), contracted.begin(), contracted.end());
    return reshape(transpose(x, order), sizes);
  };
  const Value left = as_matrix(expand(a, a_shape), a_axes);
  const Value right = as_matrix(expand(b, b_shape), b_axes);
  return reshape(matrix_product(left, swap_axes(right, 0, 1)), shape);
}

Arg add_summed_products(const Call& c) {
  return accumulated(c, contract(c.tensor("batch1"), c.tensor("batch2"), {0, 2}, {0, 1}));
}

Arg kronecker(const Call& c) {
  const Value a = c.self();
  const Value b = c.tensor("other");
  Dims a_shape;
  Dims b_shape;
  Dims shape;
  for (int64_t back = std::max(a.rank(), b.rank()); back > 0; --back) {
    const Dim outer = back <= a.rank() ? a.dim(-back) : Dim(1);
    const Dim inner = back <= b.rank() ? b.dim(-back) : Dim(1);
    a_shape.insert(a_shape.end(), {outer, Dim(1)});
    b_shape.insert(b_shape.end(), {Dim(1), inner});
    shape.push_back(outer * inner);
  }
  return reshape(c.call("mul", {reshape(a, a_shape), reshape(b, b_shape)}), shape);
}

// Without `dim`, torch.cross takes the first axis of size 3, which a dynamic axis may become.
int64_t first_axis_of_three(const Call& c, const Dims& shape) {
  const auto found = std::ranges::find_if(shape, [](const Dim& size) { return size == 3; });
  require(found != shape.end(), "no axis has a fixed size of 3", "pass dim");
  for (auto earlier = shape.begin(); earlier != found; ++earlier) {
    if (known_different(*earlier, 3)) continue;
    c.builder().note(NoteKind::Capture,
                     cat("where ", *earlier, " is 3, PyTorch takes the cross product along axis ",
                         earlier - shape.begin(), ", and the file does not; pass dim"));
  }
  return found - shape.begin();
}

Arg cross_product(const Call& c) {
  const Dims shape = broadcast_shapes(c.self().shape(), c.tensor("other").shape());
  const auto rank = static_cast<int64_t>(shape.size());
  const int64_t named = c.has("dim") ? c["dim"].integer() : first_axis_of_three(c, shape);
  const int64_t axis = wrap_axis(named, rank) - rank;
  const Value a = cast(c.self(), compute_type(c.self().dtype()));
  const Value b = cast(c.tensor("other"), a.dtype());
  const Value next = c.builder().ints({1, 2, 0});
  const Value last = c.builder().ints({2, 0, 1});
  const auto term = [&](Value i, Value j) { return gather(a, i, axis) * gather(b, j, axis); };
  const Value forward = term(next, last);
  return cast(forward - term(last, next), c.self().dtype());
}

Arg chain_product(const Call& c) {
  const Values factors = c.at(0).tensors();
  require(!factors.empty(), "there are no matrices to multiply");
  Value product = factors.front();
  for (size_t i = 1; i < factors.size(); ++i) product = matrix_product(product, factors[i]);
  return product;
}

// The experts of a mixture: the rows up to each offset go through a matrix of their own.
Arg grouped_product(const Call& c) {
  const Value x = c.at(0).tensor();
  const Value weights = c.at(1).tensor();
  const Value offsets = c.at(2).tensor();
  require(weights.rank() == 3 && x.rank() == (offsets ? 2 : 3) && !c.has("bias"),
          "only groups of rows, each with a matrix of its own and no bias, are supported");
  const DType dtype = c["out_dtype"].value_or(x.dtype()).dtype();
  if (!offsets) return cast(matmul(x, weights), dtype);
  Values groups;
  Dim start = 0;
  for (int64_t i = 0; i < weights.dim(0).value(); ++i) {
    const Dim end = c.builder().as_dim(select(offsets, 0, i), {0, Interval::kMax});
    groups.push_back(matmul(narrow(x, 0, start, end - start), select(weights, 0, i)));
    start = end;
  }
  groups.push_back(full(c.builder(), {x.dim(0) - start, weights.dim(2)}, 0, x.dtype()));
  return cast(concat(groups, 0), dtype);
}

}  // namespace

void add_products_rules(LoweringRules& rules) {
  rules.add({"matmul", "linalg_matmul", "mm", "bmm", "mv", "dot", "vdot"}, product_rule);
  rules.add("_int_mm", [](const Call& c) {
    const Value a = cast(c.self(), DType::I32);
    return matrix_product(a, cast(c.tensor("mat2"), DType::I32));
  });
  rules.add({"addmm", "addmv", "baddbmm"}, add_product);
  rules.add("_addmm_activation", [](const Call& c) {
    return c.aten(c.flag("use_gelu") ? "gelu" : "relu", {add_product(c)});
  });
  rules.add("addbmm", add_summed_products);
  rules.add("addr", [](const Call& c) {
    const Values x = promoted(c.builder(), {c.at(0), c.at(1), c.at(2)});
    return accumulated(c, outer_product(c, x[1], x[2]));
  });
  rules.add("linear", linear);
  rules.add("bilinear", bilinear);
  rules.add({"outer", "ger"},
            [](const Call& c) { return outer_product(c, c.self(), c.tensor("vec2")); });
  rules.add("inner", [](const Call& c) {
    const Value other = c.tensor("other");
    if (c.self().rank() == 0 || other.rank() == 0) return c.call("mul", {c.self(), other});
    return contract(c.self(), other, {-1}, {-1});
  });
  rules.add("tensordot", [](const Call& c) {
    return contract(c.self(), c.tensor("other"), c["dims_self"].ints(), c["dims_other"].ints());
  });
  rules.add("linalg_vecdot", [](const Call& c) {
    const Value a = widened(c.tensor("x"));
    const Value terms = a * widened(c.tensor("y"));
    return cast(sum_over(terms, reduction_axes(c["dim"], terms)), c.tensor("x").dtype());
  });
  rules.add({"_grouped_mm", "transformers::grouped_mm_fallback"}, grouped_product);
  rules.add("kron", kronecker);
  rules.add({"cross", "linalg_cross"}, cross_product);
  rules.add({"linalg_multi_dot", "chain_matmul"}, chain_product);
}

}  // namespace opcast
