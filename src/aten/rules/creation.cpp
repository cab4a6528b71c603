// Ops that make a tensor from numbers, and the triangular masks.
#include <cmath>

#include "aten/parts/numerics.h"
#include "aten/rule.h"
#include "formulas/default_dtype.h"

namespace opcast {
namespace {

// TorchScript passes a one-element tensor where the schema has a Scalar.
Arg as_scalar(const Arg& argument) {
  return argument.is_tensor() ? Arg::scalar_from(argument.tensor()) : argument;
}

// The dtype that torch.full infers from its value.
DType inferred_dtype(const Arg& value) {
  if (value.is(Arg::Kind::Complex)) return default_complex_dtype();
  const DType dtype = value.is_tensor() ? value.tensor().dtype() : result_type({value});
  if (is_float(dtype)) return default_dtype();
  return dtype == DType::Bool ? dtype : DType::I64;
}

Value filled(Builder& b, const Dims& shape, const Arg& value, DType dtype) {
  if (is_complex(dtype)) {
    const DType part = dtype == DType::C64 ? DType::F32 : DType::F64;
    const double imaginary = value.is(Arg::Kind::Complex) ? value.imaginary() : 0.0;
    Dims paired = shape;
    paired.emplace_back(2);
    const Tensor pair = Tensor::from_floats(part, {2}, {value.number(), imaginary});
    return as_complex(expand(b.constant(pair), paired));
  }
  for (const Dim& size : shape) require(!known_lt(size, 0), "a size is negative");
  return full(b, shape, reshape(to_tensor(b, value, dtype), {}), dtype);
}

// Takes what the call leaves out from `self`, as the new_* and *_like ops do.
Value fill_as_asked(const Call& c, const Arg& value, DType default_dtype) {
  const Value like = c["self"].tensor();
  const Dims shape = c.has("size") ? c["size"].dims() : like.shape();
  return filled(c.builder(), shape, value, dtype_or(c, like ? like.dtype() : default_dtype));
}

Value integer_range(Builder& b, const Dim& start, const Dim& end, const Dim& step) {
  require(!(step == 0), "the step is zero");
  if (start == 0 && step == 1 && known_le(0, end)) return iota(b, end);
  return b.emit(Op::Range, {b.size(start), b.size(end), b.size(step)});
}

// start, start + step, ...
Value progression(Builder& b, const Arg& start, const Arg& step, const Dim& count, DType dtype) {
  // Constants fold away, so they can have PyTorch's wide accumulator at no cost.
  const bool folds = count.is_static() && count.value() <= 1024 && start.is_constant_number() &&
                     step.is_constant_number();
  const DType real = folds ? DType::F64 : compute_type(dtype);
  const DType wide = is_float(dtype) ? real : DType::I64;
  return cast(cast(iota(b, count), wide) * to_tensor(b, step, wide) + to_tensor(b, start, wide),
              dtype);
}

// The count of an arange from or to a size, in integers, since many targets lack float64.
std::optional<Dim> whole_step_count(const Arg& start, const Arg& end, const Arg& step) {
  const auto is_multiple_of = [](const Arg& x, double unit) {
    return x.is_constant_number() && std::abs(x.number()) < 1e9 && std::fmod(x.number(), unit) == 0;
  };
  // PyTorch's subtraction in float64 is exact for such bounds.
  const auto is_exact = [&](const Arg& x) {
    return x.is(Arg::Kind::Int) || is_multiple_of(x, 0x1p-10);
  };
  if (!is_exact(start) || !is_exact(end) || !is_multiple_of(step, 1) || step.number() == 0) {
    return std::nullopt;
  }
  const int64_t sign = step.number() > 0 ? 1 : -1;
  const auto rounded_up = [](const Arg& x, int64_t factor) {
    if (x.is(Arg::Kind::Int)) return x.dim() * factor;
    return Dim(static_cast<int64_t>(std::ceil(x.number() * static_cast<double>(factor))));
  };
  const auto stride = static_cast<int64_t>(std::abs(step.number()));
  return max(floor_div(rounded_up(end, sign) + rounded_up(start, -sign) + (stride - 1), stride), 0);
}

// ceil((end - start) / step), or floor(...) + 1 if the end is `inclusive`.
Dim step_count(Builder& b, const Arg& start, const Arg& end, const Arg& step, bool inclusive) {
  if (start.is_constant_number() && end.is_constant_number() && step.is_constant_number()) {
    const double steps = (end.number() - start.number()) / step.number();
    require(steps >= 0 && steps < 1e18, "the step does not lead from the start to the end");
    return static_cast<int64_t>(inclusive ? std::floor(steps) + 1 : std::ceil(steps));
  }
  if (const auto count = inclusive ? std::nullopt : whole_step_count(start, end, step))
    return *count;
  const auto real = [&](const Arg& number) { return to_tensor(b, number, DType::F64); };
  const Value steps = (real(end) - real(start)) / real(step);
  const Value whole = cast(steps, DType::I64);
  const Value extra =
      inclusive ? b.integer(1) : cast(less(cast(whole, DType::F64), steps), DType::I64);
  return b.as_dim(whole + extra, {0, Interval::kMax});
}

Arg lower_arange(const Call& c) {
  Builder& b = c.builder();
  const Arg start = as_scalar(c["start"].value_or(0));
  const Arg end = as_scalar(c["end"]);
  const Arg step = as_scalar(c["step"].value_or(1));
  const auto is_int = [](const Arg& number) { return number.is(Arg::Kind::Int); };
  if (is_int(start) && is_int(end) && is_int(step)) {
    return cast(integer_range(b, start.dim(), end.dim(), step.dim()), dtype_or(c, DType::I64));
  }
  const DType dtype =
      dtype_or(c, is_float(result_type({start, end, step})) ? default_dtype() : DType::I64);
  return progression(b, start, step, step_count(b, start, end, step, false), dtype);
}

Arg lower_range(const Call& c) {
  const Arg start = as_scalar(c["start"]);
  const Arg step = as_scalar(c["step"].value_or(1));
  const Dim count = step_count(c.builder(), start, as_scalar(c["end"]), step, true);
  return progression(c.builder(), start, step, count, dtype_or(c, default_dtype()));
}

// The second half is counted back from the end, which is then met exactly.
Value evenly_spaced(Value start, Value end, const Dim& steps) {
  const Value index = iota(start.builder(), steps);
  const Value step = (end - start) / max(steps - 1, 1);
  const Value done = cast(index, start.dtype());
  return where(less(index, max(floor_div(steps, 2), 1)), start + step * done,
               end + step * (done - (steps - 1)));
}

Arg lower_linspace(const Call& c) {
  const DType dtype = dtype_or(c, default_dtype());
  const DType wide = is_float(dtype) ? compute_type(dtype) : DType::F64;
  const auto bound = [&](const char* name) {
    return cast(to_tensor(c.builder(), c[name], dtype), wide);
  };
  return cast(evenly_spaced(bound("start"), bound("end"), c["steps"].dim()), dtype);
}

Arg lower_logspace(const Call& c) {
  const DType dtype = dtype_or(c, default_dtype());
  const auto bound = [&](const char* name) {
    return cast(to_tensor(c.builder(), c[name], dtype), DType::F64);
  };
  const Value powers = evenly_spaced(bound("start"), bound("end"), c["steps"].dim());
  return cast(pow(c["base"].number(), powers), dtype);
}

// Column minus row, for each element of a matrix.
Value diagonal_numbers(Builder& b, const Dim& rows, const Dim& columns) {
  return iota_along(b, columns, 1, 2) - iota_along(b, rows, 0, 2);
}

Arg lower_eye(const Call& c) {
  Builder& b = c.builder();
  const Value rows = iota_along(b, c["n"].dim(), 0, 2);
  const Value columns = iota_along(b, c["m"].value_or(c["n"]).dim(), 1, 2);
  return cast(equal(rows, columns), dtype_or(c, default_dtype()));
}

Arg lower_fill_diagonal(const Call& c) {
  const Value x = c.self();
  Builder& b = c.builder();
  require(x.rank() >= 2, "the input needs at least two axes");
  Value row = iota_along(b, x.dim(0), 0, x.rank());
  if (c.flag("wrap") && x.rank() == 2) row = remainder(row, x.dim(1) + 1);
  Value on_diagonal = equal(row, iota_along(b, x.dim(1), 1, x.rank()));
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    on_diagonal = logical_and(on_diagonal, equal(row, iota_along(b, x.dim(axis), axis, x.rank())));
  }
  return where(on_diagonal, to_tensor(b, c["fill_value"], x.dtype()), x);
}

Rule triangle(bool upper) {
  return [upper](const Call& c) -> Arg {
    const Value x = c.self();
    require(x.rank() >= 2, "the input needs at least two axes");
    return emit(Op::Trilu, {x, c.builder().size(c["diagonal"].dim())}, {{"upper", upper}});
  };
}

// The rows, then the columns.
Tensor triangle_coordinates(int64_t rows, int64_t columns, int64_t offset, bool upper) {
  Ints coordinates;
  Ints second;
  for (int64_t i = 0; i < rows * columns; ++i) {
    const int64_t diagonal = i % columns - i / columns;
    if (upper ? diagonal < offset : diagonal > offset) continue;
    coordinates.push_back(i / columns);
    second.push_back(i % columns);
  }
  coordinates.insert(coordinates.end(), second.begin(), second.end());
  return Tensor::from_ints(DType::I64, {2, std::ssize(second)}, coordinates);
}

Rule triangle_indices(bool upper) {
  return [upper](const Call& c) -> Arg {
    const auto is_small = [&](const char* name) {
      constexpr int64_t kLargestSide = 256;
      return c[name].is_constant_number() && std::abs(c[name].number()) <= kLargestSide;
    };
    if (is_small("row") && is_small("col") && is_small("offset")) {
      const Tensor listed = triangle_coordinates(c["row"].integer(), c["col"].integer(),
                                                 c["offset"].integer(), upper);
      return cast(c.builder().constant(listed), dtype_or(c, DType::I64));
    }
    const Value numbers = diagonal_numbers(c.builder(), c["row"].dim(), c["col"].dim());
    const Dim offset = c["offset"].dim();
    const Value kept = upper ? greater_equal(numbers, offset) : less_equal(numbers, offset);
    return cast(emit(Op::NonZero, {kept}), dtype_or(c, DType::I64));
  };
}

// `profile` maps a position from 0 to 1 to the window's height there.
Rule window(Value (*profile)(const Call&, Value)) {
  return [profile](const Call& c) -> Arg {
    Builder& b = c.builder();
    const DType dtype = dtype_or(c, default_dtype());
    const Dim length = c["window_length"].dim();
    const Dim span = c["periodic"].value_or(true).boolean() ? length : length - 1;
    const Value position = cast(iota(b, length), compute_type(dtype)) / max(span, 1);
    return cast(where(equal(b.size(length), 1), 1, profile(c, position)), dtype);
  };
}

Value harmonic(Value position, int order) { return unary(Op::Cos, position * (2 * kPi * order)); }

Value hann(const Call&, Value t) { return 0.5 - 0.5 * harmonic(t, 1); }
Value hamming(const Call& c, Value t) {
  return c["alpha"].value_or(0.54).number() - c["beta"].value_or(0.46).number() * harmonic(t, 1);
}
Value blackman(const Call&, Value t) { return 0.42 - 0.5 * harmonic(t, 1) + 0.08 * harmonic(t, 2); }
Value bartlett(const Call&, Value t) { return 1 - abs(t * 2 - 1); }
Value kaiser(const Call& c, Value t) {
  const Value beta = to_tensor(c.builder(), c["beta"].value_or(12.0), t.dtype());
  return c.call("i0", {beta * 2 * sqrt(t * (1 - t))}) / c.call("i0", {beta});
}

}  // namespace

void add_creation_rules(LoweringRules& rules) {
  // Uninitialised memory may hold anything, and so zeros.
  rules.add({"zeros", "zeros_like", "new_zeros", "zero", "_efficientzerotensor", "empty",
             "empty_like", "new_empty", "empty_strided", "new_empty_strided", "empty_permuted"},
            [](const Call& c) { return fill_as_asked(c, 0, default_dtype()); });
  rules.add({"ones", "ones_like", "new_ones"},
            [](const Call& c) { return fill_as_asked(c, 1, default_dtype()); });
  rules.add({"full", "full_like", "new_full"}, [](const Call& c) {
    return fill_as_asked(c, c["fill_value"], inferred_dtype(c["fill_value"]));
  });
  rules.add("fill", [](const Call& c) { return fill_as_asked(c, c["value"], DType::F32); });
  rules.add("scalar_tensor", [](const Call& c) {
    return filled(c.builder(), {}, c["s"], dtype_or(c, default_dtype()));
  });
  rules.add("arange", lower_arange);
  rules.add("range", lower_range);
  rules.add("linspace", lower_linspace);
  rules.add("logspace", lower_logspace);
  rules.add("eye", lower_eye);
  rules.add("fill_diagonal_", lower_fill_diagonal);
  rules.add("tril", triangle(false));
  rules.add("triu", triangle(true));
  rules.add("tril_indices", triangle_indices(false));
  rules.add("triu_indices", triangle_indices(true));
  rules.add("hann_window", window(hann));
  rules.add("hamming_window", window(hamming));
  rules.add("blackman_window", window(blackman));
  rules.add("bartlett_window", window(bartlett));
  rules.add("kaiser_window", window(kaiser));
}

}  // namespace opcast
