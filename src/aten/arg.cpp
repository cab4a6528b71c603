#include "aten/arg.h"

#include <algorithm>

#include "builder/builder.h"

namespace opcast {
namespace {

[[noreturn]] void wrong_kind(const Arg& arg, const char* wanted) {
  if (arg.is(Arg::Kind::RuntimeScalar)) {
    decline(cat("it needs ", wanted,
                " that is known at compile time, and has one computed at run time"),
            "pass a constant, or pin the axes that it is computed from");
  }
  decline(cat("it needs ", wanted, " where it has ", arg));
}

template <typename T, typename Read>
std::vector<T> each_item(const Arg& arg, Read read) {
  if (arg.is_none()) return {};
  if (!arg.is_list()) return std::vector<T>(1, (arg.*read)());
  std::vector<T> values;
  values.reserve(arg.items().size());
  for (const Arg& item : arg.items()) values.push_back((item.*read)());
  return values;
}

}  // namespace

Arg::Arg() = default;
Arg::Arg(bool value) : kind_(Kind::Bool), dim_(value ? 1 : 0) {}
Arg::Arg(int value) : kind_(Kind::Int), dim_(value) {}
Arg::Arg(int64_t value) : kind_(Kind::Int), dim_(value) {}
Arg::Arg(Dim value) : kind_(Kind::Int), dim_(std::move(value)) {}
Arg::Arg(double value) : kind_(Kind::Float), real_(value) {}
Arg::Arg(const char* value) : Arg(std::string(value)) {}
Arg::Arg(std::string value)
    : kind_(Kind::String), box_(std::make_shared<std::string>(std::move(value))) {}
Arg::Arg(DType value) : kind_(Kind::DType), dim_(static_cast<int64_t>(value)) {}
Arg::Arg(Value tensor) : kind_(tensor ? Kind::Tensor : Kind::None), value_(tensor) {}
Arg::Arg(TensorId handle) : kind_(Kind::Handle), dim_(static_cast<int64_t>(handle)) {}
Arg::Arg(Args items) : kind_(Kind::List), box_(std::make_shared<Args>(std::move(items))) {}
Arg::Arg(const Values& tensors) : Arg(Args(tensors.begin(), tensors.end())) {}
Arg::Arg(const Dims& dims) : Arg(Args(dims.begin(), dims.end())) {}
Arg::Arg(const Ints& ints) : Arg(Args(ints.begin(), ints.end())) {}

Arg Arg::complex(double real, double imaginary) {
  Arg arg(real);
  arg.kind_ = Kind::Complex;
  arg.imaginary_ = imaginary;
  return arg;
}

Arg Arg::scalar_from(Value one_element) {
  require(!known_different(one_element.numel(), 1), "only a tensor of one element is a scalar");
  const DType dtype = one_element.dtype();
  Builder& b = one_element.builder();
  if (is_integer(dtype)) return b.as_dim(one_element);
  if (const Tensor* constant = one_element.constant()) {
    return dtype == DType::Bool ? Arg(constant->ints().front() != 0)
                                : Arg(constant->floats().front());
  }
  Value value = one_element;
  if (value.rank() > 0) value = b.emit(Op::Reshape, {value, b.ints({})});
  if (dtype != DType::Bool) value = b.emit(Op::Cast, {value}, {{"to", DType::F64}});
  Arg arg(value);
  arg.kind_ = Kind::RuntimeScalar;
  return arg;
}

bool Arg::is_scalar() const {
  return is(Kind::Bool) || is(Kind::Int) || is(Kind::Float) || is(Kind::Complex) ||
         is(Kind::RuntimeScalar);
}

bool Arg::is_constant_number() const {
  return is(Kind::Bool) || is(Kind::Float) || (is(Kind::Int) && dim_.is_static());
}

bool Arg::boolean() const {
  if (!is(Kind::Bool) && !is(Kind::Int)) wrong_kind(*this, "a bool");
  return dim_.value() != 0;
}

int64_t Arg::integer() const { return dim().value(); }

Dim Arg::dim() const {
  // A trace passes sizes as tensors.
  if (is(Kind::Tensor) && is_integer(value_.dtype()) && value_.numel() == 1) {
    return value_.builder().as_dim(value_);
  }
  if (!is(Kind::Int) && !is(Kind::Bool)) wrong_kind(*this, "an integer");
  return dim_;
}

double Arg::number() const {
  if (is(Kind::Float) || is(Kind::Complex)) return real_;
  if (is(Kind::Int) || is(Kind::Bool)) return static_cast<double>(dim_.value());
  wrong_kind(*this, "a number");
}

double Arg::imaginary() const { return imaginary_; }

const std::string& Arg::string() const {
  if (!is(Kind::String)) wrong_kind(*this, "a string");
  return *static_cast<const std::string*>(box_.get());
}

DType Arg::dtype() const {
  if (is(Kind::DType)) return static_cast<DType>(dim_.value());
  const std::optional<DType> dtype =
      is(Kind::Int) ? dtype_from_c10_code(dim_.value()) : std::nullopt;
  if (!dtype) wrong_kind(*this, "a dtype that opcast knows");
  return *dtype;
}

Value Arg::tensor() const {
  if (!value_ && !is_none()) wrong_kind(*this, "a tensor");
  return value_;
}

TensorId Arg::handle() const {
  if (!is(Kind::Handle)) wrong_kind(*this, "a tensor");
  return static_cast<TensorId>(dim_.value());
}

const Args& Arg::items() const {
  if (!is_list()) wrong_kind(*this, "a list");
  return *static_cast<const Args*>(box_.get());
}

Ints Arg::ints() const { return each_item<int64_t>(*this, &Arg::integer); }
Dims Arg::dims() const { return each_item<Dim>(*this, &Arg::dim); }
Floats Arg::numbers() const { return each_item<double>(*this, &Arg::number); }
Values Arg::tensors() const { return each_item<Value>(*this, &Arg::tensor); }

Arg Arg::value_or(Arg otherwise) const { return is_none() ? std::move(otherwise) : Arg(*this); }

std::string to_string(const Arg& arg) {
  switch (arg.kind()) {
    case Arg::Kind::None:
      return "None";
    case Arg::Kind::Bool:
      return arg.boolean() ? "True" : "False";
    case Arg::Kind::Int:
      return to_string(arg.dim());
    case Arg::Kind::Float:
      return to_string(arg.number());
    case Arg::Kind::Complex:
      return cat(arg.number(), "+", arg.imaginary(), "j");
    case Arg::Kind::String:
      return in_quotes(arg.string());
    case Arg::Kind::DType:
      return to_string(arg.dtype());
    case Arg::Kind::RuntimeScalar:
      return arg.tensor().dtype() == DType::Bool ? "bool" : "float";
    case Arg::Kind::Tensor:
      return to_string(arg.tensor().type());
    case Arg::Kind::Handle:
      return "Tensor";
    default:
      return "[" + join(arg.items(), ", ") + "]";
  }
}

}  // namespace opcast
