#include "aten/scalars.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "aten/promotion.h"
#include "builder/ops.h"

namespace opcast {
namespace {

bool is_bool(const Arg& x) { return result_type({x}) == DType::Bool; }
bool is_integral(const Arg& x) { return is_integer_or_bool(result_type({x})); }

Dim as_integer(Builder& b, const Arg& x) {
  if (x.is(Arg::Kind::Float)) {
    constexpr double kLimit = 9223372036854775808.0;
    require(std::abs(x.number()) < kLimit, "it converts a float that no int64 holds");
    return static_cast<int64_t>(x.number());
  }
  return x.is(Arg::Kind::RuntimeScalar) ? b.as_dim(cast(x.tensor(), DType::I64)) : x.dim();
}

Value as_double(Builder& b, const Arg& x) { return to_tensor(b, x, DType::F64); }

Arg truth(Builder& b, const Arg& x) {
  if (x.is_constant_number()) return x.number() != 0;
  if (x.is(Arg::Kind::Int) && known_different(x.dim(), 0)) return true;
  return Arg::scalar_from(to_tensor(b, x, DType::Bool));
}

Arg negation(Builder& b, const Arg& x) {
  const Arg value = truth(b, x);
  return value.is_constant_number() ? Arg(!value.boolean())
                                    : Arg::scalar_from(logical_not(value.tensor()));
}

Arg compare(Builder& b, Op op, const Arg& x, const Arg& y) {
  if (is_integral(x) && is_integral(y)) {
    const Dim left = as_integer(b, x);
    const Dim right = as_integer(b, y);
    const std::optional<bool> known =
        op == Op::Equal
            ? decide_equal(left, right)
            : decide_less_equal(op == Op::Less ? right : left, op == Op::Less ? left : right);
    if (known) return op == Op::Less ? !*known : *known;
    return Arg::scalar_from(binary(op, b.size(left), b.size(right)));
  }
  if (x.is_constant_number() && y.is_constant_number()) {
    return op == Op::Equal  ? x.number() == y.number()
           : op == Op::Less ? x.number() < y.number()
                            : x.number() <= y.number();
  }
  return Arg::scalar_from(binary(op, as_double(b, x), as_double(b, y)));
}

std::optional<Arg> comparison(Builder& b, std::string_view name, const Arg& x, const Arg& y) {
  if (name == "eq") return compare(b, Op::Equal, x, y);
  if (name == "ne") return negation(b, compare(b, Op::Equal, x, y));
  if (name == "lt") return compare(b, Op::Less, x, y);
  if (name == "le") return compare(b, Op::LessOrEqual, x, y);
  if (name == "gt") return compare(b, Op::Less, y, x);
  if (name == "ge") return compare(b, Op::LessOrEqual, y, x);
  return std::nullopt;
}

std::optional<Arg> bit_operation(Builder& b, std::string_view name, const Arg& x, const Arg& y) {
  const bool is_and = name == "and" || name == "and_";
  const bool is_or = name == "or" || name == "or_";
  if (!is_and && !is_or && name != "xor") return std::nullopt;
  const bool logical = is_bool(x) && is_bool(y);
  if (x.is_constant_number() && y.is_constant_number()) {
    const int64_t bits = is_and  ? x.integer() & y.integer()
                         : is_or ? x.integer() | y.integer()
                                 : x.integer() ^ y.integer();
    return logical ? Arg(bits != 0) : Arg(bits);
  }
  if (logical && (is_and || is_or)) {
    if (x.is_constant_number()) return x.boolean() == is_and ? y : x;
    if (y.is_constant_number()) return y.boolean() == is_and ? x : y;
  }
  const Values operands = promoted(b, {x, y});
  const Op op = logical ? (is_and  ? Op::And
                           : is_or ? Op::Or
                                   : Op::Xor)
                        : (is_and  ? Op::BitwiseAnd
                           : is_or ? Op::BitwiseOr
                                   : Op::BitwiseXor);
  return Arg::scalar_from(binary(op, operands[0], operands[1]));
}

Dim integer_power(Builder& b, const Dim& base, const Dim& exponent) {
  constexpr int64_t kBits = 63;
  if (!exponent.is_static()) return b.as_dim(pow(b.size(base), b.size(exponent)));
  require(exponent.value() >= 0 && exponent.value() < kBits,
          "an integer power or shift is out of range");
  return product(Dims(static_cast<size_t>(exponent.value()), base));
}

std::optional<Arg> integer_arithmetic(Builder& b, std::string_view name, const Dim& x,
                                      const Dim& y) {
  if (name == "add") return x + y;
  if (name == "sub") return x - y;
  if (name == "mul") return x * y;
  if (name == "floordiv") return floor_div(x, y);
  if (name == "mod") return mod(x, y);
  if (name == "min") return min(x, y);
  if (name == "max") return max(x, y);
  if (name == "pow" && !known_lt(y, 0)) return integer_power(b, x, y);
  if (name == "lshift") return x * integer_power(b, 2, y);
  if (name == "rshift") return floor_div(x, integer_power(b, 2, y));
  return std::nullopt;
}

Arg float_arithmetic(Builder& b, std::string_view name, const Arg& x, const Arg& y) {
  struct Operation {
    Op op;
    double (*compute)(double, double);
  };
  static const std::map<std::string_view, Operation> operations = {
      {"add", {Op::Add, [](double p, double q) { return p + q; }}},
      {"sub", {Op::Sub, [](double p, double q) { return p - q; }}},
      {"mul", {Op::Mul, [](double p, double q) { return p * q; }}},
      {"truediv", {Op::Div, [](double p, double q) { return p / q; }}},
      {"floordiv",
       {Op::FloorDiv,
        [](double p, double q) {
          return std::floor(std::round((p - std::fmod(p, q)) / q) + std::fmod(p, q) / q);
        }}},
      {"mod",
       {Op::Mod,
        [](double p, double q) { return std::fmod(p, q) + (std::fmod(p, q) * q < 0 ? q : 0); }}},
      {"pow", {Op::Pow, [](double p, double q) { return std::pow(p, q); }}},
      {"min", {Op::Min, [](double p, double q) { return std::min(p, q); }}},
      {"max", {Op::Max, [](double p, double q) { return std::max(p, q); }}}};
  const auto found = operations.find(name);
  if (found == operations.end()) decline(cat("opcast has no rule for Python's ", name));
  if (x.is_constant_number() && y.is_constant_number())
    return found->second.compute(x.number(), y.number());
  const Value left = as_double(b, x);
  const Value right = as_double(b, y);
  return Arg::scalar_from(found->second.op == Op::Mod ? remainder(left, right)
                                                      : binary(found->second.op, left, right));
}

Arg binary_operation(Builder& b, std::string_view name, const Arg& x, const Arg& y) {
  if (auto result = comparison(b, name, x, y)) return *result;
  if (auto result = bit_operation(b, name, x, y)) return *result;
  if (is_integral(x) && is_integral(y)) {
    if (auto result = integer_arithmetic(b, name, as_integer(b, x), as_integer(b, y)))
      return *result;
  }
  return float_arithmetic(b, name, x, y);
}

Arg float_function(Builder& b, std::string_view name, const Arg& x) {
  struct Function {
    Op op;
    double (*compute)(double);
  };
  static const std::map<std::string_view, Function> functions = {
      {"neg", {Op::Neg, [](double v) { return -v; }}},
      {"abs", {Op::Abs, std::fabs}},
      {"floor", {Op::Floor, std::floor}},
      {"ceil", {Op::Ceil, std::ceil}},
      {"round", {Op::Round, std::nearbyint}},
      {"sqrt", {Op::Sqrt, std::sqrt}},
      {"exp", {Op::Exp, std::exp}},
      {"log", {Op::Log, std::log}},
      {"sin", {Op::Sin, std::sin}},
      {"cos", {Op::Cos, std::cos}},
      {"tan", {Op::Tan, std::tan}},
      {"asin", {Op::Asin, std::asin}},
      {"acos", {Op::Acos, std::acos}},
      {"atan", {Op::Atan, std::atan}},
      {"sinh", {Op::Sinh, std::sinh}},
      {"cosh", {Op::Cosh, std::cosh}},
      {"tanh", {Op::Tanh, std::tanh}},
      {"erf", {Op::Erf, std::erf}}};
  const auto found = functions.find(name);
  if (found == functions.end()) decline(cat("opcast has no rule for Python's ", name));
  if (x.is_constant_number()) return found->second.compute(x.number());
  return Arg::scalar_from(unary(found->second.op, as_double(b, x)));
}

// The size that a float64 scalar was converted from, if it is one.
std::optional<Dim> size_behind(Value x) {
  if (const std::optional<double> number = constant_number(x)) {
    constexpr double kSmall = 1 << 30;
    if (std::abs(*number) < kSmall && *number == std::floor(*number))
      return Dim(static_cast<int64_t>(*number));
  }
  const Node* conversion = x.produced_by(Op::Cast);
  const Dims* contents = conversion != nullptr ? conversion->input(0).contents() : nullptr;
  return contents != nullptr ? std::optional(contents->front()) : std::nullopt;
}

// int(n / 2) and math.ceil(n / 4) stay exact size arithmetic, and need no float64 on the target.
std::optional<Dim> rounded_size(std::string_view name, Value x) {
  if (std::optional<Dim> whole = size_behind(x)) return whole;
  const Node* division = x.produced_by(Op::Div);
  const Node* node = division != nullptr ? division : x.produced_by(Op::Mul);
  if (node == nullptr) return std::nullopt;
  const std::optional<Dim> left = size_behind(node->input(0));
  const std::optional<Dim> right = size_behind(node->input(1));
  if (!left || !right) return std::nullopt;
  if (division == nullptr) return *left * *right;
  if (name == "ceil") return ceil_div(*left, *right);
  if (name == "floor" || (name != "round" && known_le(0, *left) && known_le(0, *right)))
    return floor_div(*left, *right);
  return std::nullopt;
}

Arg to_integer(Builder& b, std::string_view name, const Arg& x) {
  if (is_integral(x)) return as_integer(b, x);
  if (x.is(Arg::Kind::RuntimeScalar)) {
    if (const std::optional<Dim> size = rounded_size(name, x.tensor())) return *size;
  }
  return as_integer(b, name == "int" || name == "trunc" ? x : float_function(b, name, x));
}

// A quotient of logarithms may miss the whole number at a power of the base, and `floor` shows it.
Arg exact_logarithm(Builder& b, const Arg& x, double base) {
  const Arg near = float_arithmetic(b, "truediv", float_function(b, "log", x), std::log(base));
  const Arg whole = float_function(b, "round", near);
  const Arg is_power = compare(b, Op::Equal, float_arithmetic(b, "pow", base, whole), x);
  return Arg::scalar_from(
      where(to_tensor(b, is_power, DType::Bool), as_double(b, whole), as_double(b, near)));
}

Arg unary_operation(Builder& b, std::string_view name, const Arg& x) {
  if (name == "pos") return x;
  if (name == "bool") return truth(b, x);
  if (name == "not" || name == "not_") return negation(b, x);
  if (name == "float")
    return x.is_constant_number() ? Arg(x.number()) : Arg::scalar_from(as_double(b, x));
  if (name == "int" || name == "trunc" || name == "floor" || name == "ceil" || name == "round")
    return to_integer(b, name, x);
  if (is_integral(x) && (name == "neg" || name == "abs")) {
    const Dim value = as_integer(b, x);
    return name == "neg" ? -value : max(value, -value);
  }
  if (name == "log2" || name == "log10") {
    if (x.is_constant_number())
      return name == "log2" ? std::log2(x.number()) : std::log10(x.number());
    return exact_logarithm(b, x, name == "log2" ? 2.0 : 10.0);
  }
  return float_function(b, name, x);
}

}  // namespace

Arg scalar_operation(Builder& b, std::string_view name, const Args& operands) {
  for (const std::string_view prefix : {"_", "sym_"}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  if (name == "sum") {
    Arg total = 0;
    for (const Arg& item :
         operands.size() == 1 && operands[0].is_list() ? operands[0].items() : operands) {
      total = scalar_operation(b, "add", {total, item});
    }
    return total;
  }
  const bool all_real = std::ranges::all_of(
      operands, [](const Arg& x) { return x.is_scalar() && !x.is(Arg::Kind::Complex); });
  if (all_real && operands.size() == 1) return unary_operation(b, name, operands[0]);
  if (all_real && operands.size() == 2) return binary_operation(b, name, operands[0], operands[1]);
  if (all_real && operands.size() == 3 && name == "ite") {
    if (operands[0].is_constant_number()) return operands[operands[0].boolean() ? 1 : 2];
    const DType dtype =
        is_integral(operands[1]) ? result_type({operands[1], operands[2]}) : DType::F64;
    return Arg::scalar_from(where(operands[0].tensor(), to_tensor(b, operands[1], dtype),
                                  to_tensor(b, operands[2], dtype)));
  }
  decline(cat("opcast has no rule for Python's ", name, " of (", join(operands, ", "), ")"));
}

}  // namespace opcast
