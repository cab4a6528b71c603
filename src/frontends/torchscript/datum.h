// What a TorchScript variable holds while its code is evaluated at compile time.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "aten/arg.h"

namespace opcast::script {

struct Class;
class Datum;
using Data = std::vector<Datum>;

// Names a list, a dict or an object in heap.h.
enum class CellId : uint32_t {};

// Thrown where PyTorch would raise. On one side of a run-time branch, that makes it a guard.
struct Raised {
  std::string message;
  OriginPtr origin;
};

// Thrown on using the result of something that was refused, so that a cause is reported once.
struct AlreadyRefused {};

// Stands in a string for what only exists at run time. Such a string is still good for raising.
inline constexpr std::string_view kUnknownText = "\xe2\x80\xb9?\xe2\x80\xba";

// Immutable and cheap to copy.
class Datum {
 public:
  enum class Kind : uint8_t {
    Plain,  // None, a number, a string, or a tensor's handle
    Tuple,
    Cell,
    Name,       // of a function, a class or a namespace: "torch.add", "__torch__.a.f"
    Maybe,      // an Optional that is None or not at run time: (present, payload)
    Either,     // one of two that no one type holds, by a run-time bool: (bool, if true, if false)
    Undefined,  // never read on the path that made it
    Broken,     // has no representation; using it is refused
  };

  Datum() = default;
  Datum(Arg plain) : arg_(std::move(plain)) {}  // NOLINT(google-explicit-constructor)
  explicit Datum(CellId cell) : kind_(Kind::Cell), cell_(cell) {}
  // `type` is the class of a named tuple.
  static Datum tuple(Data items, const Class* type = nullptr);
  static Datum name(std::string dotted);
  // None or `payload` itself, if `present` is a constant.
  static Datum maybe(const Arg& present, const Datum& payload);
  // `reason` says why it cannot be used as it is.
  static Datum either(const Arg& condition, const Datum& yes, const Datum& no, std::string reason);
  static Datum undefined();
  // An empty reason means that it has been reported.
  static Datum broken(std::string reason = {});

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is(Arg::Kind kind) const { return kind_ == Kind::Plain && arg_.is(kind); }
  bool is_none() const { return is(Arg::Kind::None); }
  bool is_tensor() const { return is(Arg::Kind::Handle); }
  bool is_string() const { return is(Arg::Kind::String); }
  bool is_number() const { return kind_ == Kind::Plain && arg_.is_scalar(); }

  // Throws unless an operation can be given this.
  void check_usable() const;
  // Each declines if the kind is another.
  const Arg& arg() const;
  const Data& items() const;  // of a Tuple, a Maybe or an Either
  CellId cell() const;
  const std::string& text() const { return arg_.string(); }  // of a string, a Name or a Broken
  const std::string& known_text() const;                     // declines if it holds kUnknownText
  const Class* tuple_type() const { return type_; }

  // The same object, or the same value at every run.
  friend bool identical(const Datum& a, const Datum& b);

 private:
  [[noreturn]] void mismatch(const char* wanted) const;

  Kind kind_ = Kind::Plain;
  CellId cell_{};
  uint64_t weight_ = 1;  // of the tree of tuples, which bounds both its size and its depth
  uint32_t depth_ = 0;
  Arg arg_;
  std::shared_ptr<const Data> items_;
  const Class* type_ = nullptr;
};

}  // namespace opcast::script
