// view(dtype) and hashes, which read the bits of numbers. ONNX runtimes cannot reinterpret memory,
// so the fields of a float are computed. Every NaN has the bits of the usual quiet one.
#include <cmath>

#include "aten/parts/numerics.h"
#include "aten/parts/reducing.h"

namespace opcast {
namespace {

int64_t width_of(DType dtype) { return 8 * static_cast<int64_t>(byte_size(dtype)); }
int64_t bit(int64_t place) { return static_cast<int64_t>(uint64_t{1} << place); }

struct FloatFormat {
  explicit FloatFormat(DType dtype)
      : digits(-std::ilogb(float_epsilon(dtype))),
        bias(std::ilogb(highest_float(dtype))),
        infinity((2 * bias + 1) << digits),
        sign(bit(width_of(dtype) - 1)) {
    require(byte_size(dtype) > 1, "the bits of 8-bit floats cannot be read",
            "convert the values with .to(dtype)");
  }
  int64_t digits, bias;
  int64_t infinity, sign;  // bit patterns
};

// As int64, without the sign's extension.
Value bits_of(const Call& c, Value x) {
  if (!is_float(x.dtype())) {
    const Value wide = cast(x, DType::I64);
    const bool extends =
        is_integer(x.dtype()) && !is_unsigned(x.dtype()) && byte_size(x.dtype()) < 8;
    return extends ? wide + cast(less(x, 0), DType::I64) * bit(width_of(x.dtype())) : wide;
  }
  const FloatFormat format(x.dtype());
  x = widened(x);
  const Value size = where(is_finite(x), abs(x), 0);
  const Value binade = cast(c.aten("frexp", {size}).items()[1].tensor(), x.dtype());
  // One less than the exponent's field, to which a normal number's leading 1 adds the rest.
  const Value below = where(greater(size, 0), maximum(binade + (format.bias - 2), 0), 0);
  const Value significand = c.call("ldexp", {size, -below + (format.digits + format.bias - 1)});
  return cast(below, DType::I64) * bit(format.digits) + cast(significand, DType::I64) +
         cast(logical_not(is_finite(x)), DType::I64) * format.infinity +
         cast(is_nan(x), DType::I64) * bit(format.digits - 1) +
         cast(sign_bit(x), DType::I64) * format.sign;
}

Value from_bits(const Call& c, Value bits, DType dtype) {
  if (!is_float(dtype)) return cast(bits, dtype);
  const FloatFormat format(dtype);
  const DType wide = compute_type(dtype);
  const Value negative = format.sign < 0 ? less(bits, 0) : greater(bits, format.sign - 1);
  const Value rest = bits - cast(negative, DType::I64) * format.sign;
  const Value field = rest / bit(format.digits);
  const Value below = field - cast(greater(field, 0), DType::I64);
  const Value size = c.call("ldexp", {cast(rest - below * bit(format.digits), wide),
                                      cast(below - (format.digits + format.bias - 1), wide)});
  const Value special = where(equal(rest, format.infinity), kInfinity, Operand(kNaN).like(size));
  const Value sign = 1 - cast(negative, wide) * 2;
  return cast(where(less(rest, format.infinity), size, special) * sign, dtype);
}

// Along the last axis, with the low bits first.
Value regrouped(Value bits, int64_t from, int64_t to) {
  if (from == to) return bits;
  require(bits.rank() > 0, "a 0-d tensor has no axis to hold elements of another size");
  Dims shape = bits.shape();
  shape.back() = floor_div(shape.back() * from, to);
  if (from > to) {
    Values parts;
    for (int64_t place = 0; place < from; place += to)
      parts.push_back(remainder(floor_divide(bits, bit(place)), bit(to)));
    return reshape(stack(parts, -1), shape);
  }
  Dims grouped = shape;
  grouped.emplace_back(to / from);
  const Value parts = reshape(bits, grouped);
  Value whole = select(parts, -1, 0);
  for (int64_t i = 1; i < to / from; ++i) whole = whole + select(parts, -1, i) * bit(i * from);
  return whole;
}

Arg view_as_dtype(const Call& c) {
  const DType from = c.self().dtype();
  const DType to = c["dtype"].dtype();
  if (from == to || (!is_float(from) && !is_float(to) && byte_size(from) == byte_size(to)))
    return cast(c.self(), to);
  require(!is_complex(from) && !is_complex(to), "it reads the bits of complex numbers",
          "use torch.view_as_real or torch.view_as_complex");
  return from_bits(c, regrouped(bits_of(c, c.self()), width_of(from), width_of(to)), to);
}

// The exclusive or of the elements, each as 64 bits.
Arg hash(const Call& c) {
  Value x = bits_of(c, cast(c.self(), is_float(c.self().dtype()) ? DType::F64 : DType::I64));
  const Ints axes = reduction_axes(c["dim"], x);
  if (x.numel() == 0) return cast(reduced_full(x, axes, c.flag("keepdim"), 0), DType::U64);
  for (const int64_t axis : axes) {
    const Value running = scan({x}, axis, [](const Values& earlier, const Values& later) {
      return Values{binary(Op::BitwiseXor, earlier[0], later[0])};
    })[0];
    x = narrow(running, axis, x.dim(axis) - 1, 1);
  }
  return cast(c.flag("keepdim") ? x : squeeze(x, axes), DType::U64);
}

}  // namespace

void add_bit_patterns_rules(LoweringRules& rules) {
  rules.add({"view.dtype", "view_copy.dtype"}, view_as_dtype);
  rules.add("hash_tensor", hash);
}

}  // namespace opcast
