// An argument or a result of a PyTorch call.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "ir/graph.h"

namespace opcast {

// Names a mutable tensor in aten/memory.h. Front ends hold these; rules see only Values.
enum class TensorId : uint32_t {};

class Arg;
using Args = std::vector<Arg>;

// Immutable and cheap to copy. An accessor declines if the argument is not of its kind.
class Arg {
 public:
  enum class Kind : uint8_t {
    None,
    Bool,
    Int,  // a Dim, so maybe known only at run time
    Float,
    Complex,
    String,  // also a device, a layout or a memory format
    DType,
    RuntimeScalar,  // a Python float or bool, held in a 0-d float64 or bool Value
    Tensor,
    Handle,
    List,  // also the results of a call that has several
  };

  Arg();
  // NOLINTBEGIN(google-explicit-constructor)
  Arg(bool value);
  Arg(int value);
  Arg(int64_t value);
  Arg(Dim value);
  Arg(double value);
  Arg(const char* value);
  Arg(std::string value);
  Arg(DType value);
  Arg(Value tensor);  // None if null
  Arg(TensorId handle);
  Arg(Args items);
  Arg(const Values& tensors);
  Arg(const Dims& dims);
  Arg(const Ints& ints);
  // NOLINTEND(google-explicit-constructor)
  static Arg complex(double real, double imaginary);
  // A constant or a known size comes back as a Bool, Int or Float.
  static Arg scalar_from(Value one_element);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_none() const { return kind_ == Kind::None; }
  bool is_tensor() const { return kind_ == Kind::Tensor || kind_ == Kind::Handle; }
  bool is_list() const { return kind_ == Kind::List; }
  // A Python number or bool of any kind.
  bool is_scalar() const;
  // A Bool, a Float or a static Int.
  bool is_constant_number() const;

  bool boolean() const;
  int64_t integer() const;  // declines if it is known only at run time
  Dim dim() const;
  double number() const;  // of any constant number, or a Complex's real part
  double imaginary() const;
  const std::string& string() const;
  DType dtype() const;   // also from a c10 code
  Value tensor() const;  // null for None; also the Value of a RuntimeScalar
  TensorId handle() const;
  const Args& items() const;
  // For these four, None is the empty list and a lone item is a list of one.
  Ints ints() const;
  Dims dims() const;
  Floats numbers() const;
  Values tensors() const;  // null for each None

  // `otherwise` if this is None.
  Arg value_or(Arg otherwise) const;

 private:
  Kind kind_ = Kind::None;
  Dim dim_;
  double real_ = 0;
  double imaginary_ = 0;
  Value value_;
  std::shared_ptr<const void> box_;
};

std::string to_string(const Arg& arg);

}  // namespace opcast
