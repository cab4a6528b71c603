// Complex intermediates, computed on their real and imaginary parts.
#include <algorithm>
#include <functional>
#include <string>

#include "aten/parts/complex_parts.h"
#include "aten/parts/numerics.h"

namespace opcast {
namespace {

using Z = ComplexParts;

Z operator*(const Z& a, const Z& b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

Z operator/(const Z& a, const Z& b) {
  // Scaled, so that the square of b neither overflows nor vanishes.
  const Value scale = maximum(abs(b.re), abs(b.im));
  const Z mirror = {b.re / scale, -b.im / scale};
  const Value norm = b.re * mirror.re - b.im * mirror.im;
  const Z top = a * mirror;
  return {top.re / norm, top.im / norm};
}

Z from_polar(Value size, Value angle) {
  return {size * unary(Op::Cos, angle), size * unary(Op::Sin, angle)};
}

Z exponential(const Z& z) { return from_polar(exp(z.re), z.im); }
Z logarithm(const Z& z) { return {log(hypotenuse(z.re, z.im)), arc_tangent(z.im, z.re)}; }
Z reciprocal(const Z& z) { return Z{Operand(1).like(z.re), Operand(0).like(z.re)} / z; }

Z square_root(const Z& z) {
  return from_polar(sqrt(hypotenuse(z.re, z.im)), arc_tangent(z.im, z.re) * 0.5);
}

Z direction(const Z& z) {
  const Value size = hypotenuse(z.re, z.im);
  const Value divisor = where(equal(size, 0), 1, size);
  return {z.re / divisor, z.im / divisor};
}

Z operand(const Call& c, size_t position) {
  return parts_of(to_tensor(c.builder(), c.at(position), result_type({c.at(0), c.at(1)})));
}

Rule function_of_parts(Z (*function)(const Z&)) {
  return [function](const Call& c) -> Arg { return from_parts(function(parts_of(c.self()))); };
}

bool is_complex_argument(const Arg& arg) {
  if (arg.is_list()) return std::ranges::any_of(arg.items(), is_complex_argument);
  return arg.is(Arg::Kind::Complex) || (arg.is_tensor() && is_complex(arg.tensor().dtype()));
}

// One part of an argument that holds numbers: tensors, scalars, or lists of them.
Arg part_of(const Arg& arg, bool imaginary) {
  if (arg.is_list()) {
    Args items;
    for (const Arg& item : arg.items()) items.push_back(part_of(item, imaginary));
    return items;
  }
  if (arg.is_tensor()) return imaginary ? parts_of(arg.tensor()).im : parts_of(arg.tensor()).re;
  if (arg.is(Arg::Kind::Complex)) return imaginary ? arg.imaginary() : arg.number();
  return imaginary && !arg.is_none() ? Arg(0.0) : arg;
}

// The call's real rule, on one part of each argument that `choose` picks.
Arg on_parts(const Call& c, const std::function<Arg(size_t position, const Parameter&)>& choose) {
  Args arguments;
  for (size_t i = 0; i < c.arguments().size(); ++i) {
    const Parameter& parameter = c.schema().parameters[i];
    const bool is_dtype = parameter.name == "dtype" && !c.at(i).is_none();
    arguments.push_back(is_dtype ? Arg(real_type(c.at(i).dtype())) : choose(i, parameter));
    require(!is_complex_argument(arguments.back()), "this argument cannot be complex in opcast");
  }
  return apply_rule(Call(c.builder(), c.schema(), arguments));
}

Arg joined(const Arg& re, const Arg& im) {
  if (!re.is_list()) return from_parts({re.tensor(), im.tensor()});
  Args items;
  for (size_t i = 0; i < re.items().size(); ++i)
    items.push_back(joined(re.items()[i], im.items()[i]));
  return items;
}

// The names that PyTorch gives to the arguments whose elements reach the result.
bool holds_elements(const Call& c, const Parameter& parameter) {
  const std::string& name = parameter.name;
  if (name == "other") return !c.schema().name.ends_with("_as");
  return name == "self" || name == "input" || name == "tensors" || name == "src" ||
         name == "source" || name == "values" || name == "value" || name == "fill_value";
}

// For an op that moves or adds elements, and so treats each part on its own.
Arg linear(const Call& c) {
  require(!c.has("reduce"), "a complex scatter cannot reduce");
  require(c.schema().overload != "dtype", "the bytes of complex numbers cannot be reinterpreted",
          "use torch.view_as_real or torch.view_as_complex");
  const auto part = [&](bool imaginary) {
    return on_parts(c, [&](size_t i, const Parameter& parameter) {
      if (holds_elements(c, parameter)) return part_of(c.at(i), imaginary);
      return parameter.name == "other" ? part_of(c.at(i), false) : c.at(i);
    });
  };
  const Arg re = part(false);
  const bool is_made_real = c.has("dtype") && !is_complex(c["dtype"].dtype());
  return is_made_real ? re : joined(re, part(true));
}

// For a new tensor whose elements are real, or whose source gives only a shape and a type.
Arg real_valued(const Call& c) {
  const Value re = on_parts(c, [&](size_t i, const Parameter&) {
                     return c.at(i).is_tensor() ? part_of(c.at(i), false) : c.at(i);
                   }).tensor();
  const bool is_made_real = c.has("dtype") && !is_complex(c["dtype"].dtype());
  return is_made_real ? re : from_parts(parts_of(re));
}

// `multiply` is linear in each of its operands.
Value product_of(const Arg& a, const Arg& b,
                 const std::function<Value(const Arg&, const Arg&)>& multiply) {
  const auto term = [&](bool a_imaginary, bool b_imaginary) {
    return multiply(part_of(a, a_imaginary), part_of(b, b_imaginary));
  };
  if (!is_complex_argument(b)) return from_parts({term(false, false), term(true, false)});
  if (!is_complex_argument(a)) return from_parts({term(false, false), term(false, true)});
  return from_parts({term(false, false) - term(true, true), term(false, true) + term(true, false)});
}

Arg bilinear(const Call& c) {
  const Value product = product_of(c.at(0), c.at(1), [&](const Arg& a, const Arg& b) {
    return on_parts(c,
                    [&](size_t i, const Parameter& parameter) {
                      return i == 0 ? a : i == 1 ? b : parameter.name == "bias" ? Arg() : c.at(i);
                    })
        .tensor();
  });
  return c.has("bias") ? c.call("add", {product, c["bias"]}) : product;
}

// Splits one complex operand at a time, until all are real.
Arg einsum(const Call& c) {
  Args operands = c["tensors"].items();
  const auto found = std::ranges::find_if(operands, is_complex_argument);
  require(found != operands.end(), "the equation is malformed");
  const Z z = parts_of(found->tensor());
  const auto with = [&](Value part) {
    *found = part;
    return c.call("einsum", {c["equation"], operands});
  };
  const Value first = with(z.re);
  const Value second = with(z.im);
  if (!is_complex(first.dtype())) return from_parts({first, second});
  const Z a = parts_of(first);
  const Z b = parts_of(second);
  return from_parts({a.re - b.im, a.im + b.re});
}

Arg divide(const Call& c) {
  require(!c.has("rounding_mode"), "a complex quotient cannot be rounded");
  if (is_complex_argument(c.at(1))) return from_parts(operand(c, 0) / operand(c, 1));
  const Z z = operand(c, 0);
  const Value divisor = to_tensor(c.builder(), c.at(1), z.re.dtype());
  return from_parts({z.re / divisor, z.im / divisor});
}

Arg power(const Call& c) {
  const Z base = operand(c, 0);
  if (is_number(c.at(1), 2)) return from_parts(base * base);
  const Z exponent = operand(c, 1);
  const Z result = exponential(logarithm(base) * exponent);
  const Value at_zero = logical_and(equal(base.re, 0), equal(base.im, 0));
  const Value trivial = logical_and(equal(exponent.re, 0), equal(exponent.im, 0));
  const Value vanishes = logical_and(at_zero, greater(exponent.re, 0));
  return from_parts({where(trivial, 1, where(vanishes, 0, result.re)),
                     where(logical_or(trivial, vanishes), 0, result.im)});
}

Value are_equal(const Call& c) {
  const Z a = operand(c, 0);
  const Z b = operand(c, 1);
  return logical_and(equal(a.re, b.re), equal(a.im, b.im));
}

Value magnitude(Value z) {
  const Z parts = parts_of(z);
  return hypotenuse(parts.re, parts.im);
}

Rule test_of_parts(Op combine) {
  return [combine](const Call& c) -> Arg {
    const Z z = parts_of(c.self());
    const Value re = c.call(c.schema().name, {z.re});
    return binary(combine, re, c.call(c.schema().name, {z.im}));
  };
}

void add_conversions(LoweringRules& rules) {
  rules.add("view_as_complex", [](const Call& c) { return as_complex(c.self()); });
  rules.add("view_as_real", [](const Call& c) { return as_pairs(c.self()); });
  rules.add("complex", [](const Call& c) {
    return from_parts({c.tensor("real"), c.tensor("imag")});
  });
  rules.add("polar", [](const Call& c) {
    return from_parts(from_polar(c.tensor("abs"), c.tensor("angle")));
  });
  rules.add("real", [](const Call& c) { return parts_of(c.self()).re; });
  rules.add("imag", [](const Call& c) { return parts_of(c.self()).im; });
  rules.add({"conj", "_conj", "conj_physical", "_conj_physical"},
            [](const Call& c) { return conjugate(c.self()); });
  rules.add({"resolve_conj", "resolve_neg"}, [](const Call& c) { return c.self(); });
  rules.add_complex({"mH", "adjoint"},
                    [](const Call& c) { return conjugate(c.call("mT", {c.self()})); });
  rules.add("angle", float_formula([](Value x) {
              return where(is_nan(x), x, cast(less(x, 0), x.dtype()) * kPi);
            }));
}

void add_functions(LoweringRules& rules) {
  rules.add_complex({"abs", "absolute"}, [](const Call& c) { return magnitude(c.self()); });
  rules.add_complex({"angle"}, [](const Call& c) { return logarithm(parts_of(c.self())).im; });
  rules.add_complex({"exp"}, function_of_parts(exponential));
  rules.add_complex({"log"}, function_of_parts(logarithm));
  rules.add_complex({"sqrt"}, function_of_parts(square_root));
  rules.add_complex({"reciprocal"}, function_of_parts(reciprocal));
  rules.add_complex({"sgn"}, function_of_parts(direction));
  rules.add_complex({"div", "divide", "true_divide"}, divide);
  rules.add_complex({"pow"}, power);
  rules.add_complex({"eq"}, are_equal);
  rules.add_complex({"ne", "not_equal"}, [](const Call& c) { return logical_not(are_equal(c)); });
  rules.add_complex({"isnan", "isinf"}, test_of_parts(Op::Or));
  rules.add_complex({"isfinite"}, test_of_parts(Op::And));
  rules.add_complex({"isreal"}, [](const Call& c) { return equal(parts_of(c.self()).im, 0); });
  rules.add_complex({"norm", "linalg_vector_norm"}, [](const Call& c) {
    return on_parts(
        c, [&](size_t i, const Parameter&) { return i == 0 ? Arg(magnitude(c.self())) : c.at(i); });
  });
  rules.add_complex({"nan_to_num"}, [](const Call& c) {
    return as_complex(
        c.call("nan_to_num", {as_pairs(c.self()), c["nan"], c["posinf"], c["neginf"]}));
  });
}

}  // namespace

void add_complex_numbers_rules(LoweringRules& rules) {
  add_conversions(rules);
  add_functions(rules);
  rules.add_complex({"mul", "multiply", "matmul", "linalg_matmul", "mm", "bmm", "mv", "dot",
                     "outer", "tensordot", "linear"},
                    bilinear);
  rules.add_complex({"einsum."}, einsum);
  rules.add_complex({"add",
                     "sub",
                     "subtract",
                     "rsub",
                     "neg",
                     "negative",
                     "sum",
                     "mean",
                     "cumsum",
                     "where",
                     "masked_fill",
                     "view",
                     "_unsafe_view",
                     "reshape",
                     "view_as",
                     "reshape_as",
                     "flatten",
                     "unflatten",
                     "squeeze",
                     "unsqueeze",
                     "permute",
                     "transpose",
                     "swapaxes",
                     "t",
                     "mT",
                     "numpy_T",
                     "movedim",
                     "expand",
                     "expand_as",
                     "broadcast_to",
                     "repeat",
                     "tile",
                     "slice",
                     "select",
                     "narrow",
                     "split",
                     "split_with_sizes",
                     "chunk",
                     "unbind",
                     "cat",
                     "concat",
                     "stack",
                     "flip",
                     "roll",
                     "unfold",
                     "diagonal",
                     "tril",
                     "triu",
                     "index",
                     "index_select",
                     "gather",
                     "index_put",
                     "index_add",
                     "index_copy",
                     "scatter",
                     "scatter_add",
                     "slice_scatter",
                     "select_scatter",
                     "constant_pad_nd",
                     "pad",
                     "fill",
                     "full",
                     "full_like",
                     "new_full",
                     "fft_fftshift",
                     "fft_ifftshift"},
                    linear);
  rules.add_complex({"zeros", "zeros_like", "new_zeros", "zero", "ones", "ones_like", "new_ones",
                     "empty", "empty_like", "new_empty", "eye"},
                    real_valued);
}

}  // namespace opcast
