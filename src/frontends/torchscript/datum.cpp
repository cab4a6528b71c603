#include "frontends/torchscript/datum.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "formats/limits.h"

namespace opcast::script {
namespace {

bool same_bits(double a, double b) {
  return std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b);
}

bool identical_plain(const Arg& a, const Arg& b) {
  if (a.kind() != b.kind()) return false;
  switch (a.kind()) {
    case Arg::Kind::None:
      return true;
    case Arg::Kind::Bool:
      return a.boolean() == b.boolean();
    case Arg::Kind::Int:
      return a.dim() == b.dim();
    case Arg::Kind::Float:
      return same_bits(a.number(), b.number());
    case Arg::Kind::Complex:
      return same_bits(a.number(), b.number()) && same_bits(a.imaginary(), b.imaginary());
    case Arg::Kind::String:
      return a.string() == b.string();
    case Arg::Kind::RuntimeScalar:
      return a.tensor() == b.tensor();
    case Arg::Kind::Handle:
      return a.handle() == b.handle();
    default:
      return false;
  }
}

}  // namespace

Datum Datum::tuple(Data items, const Class* type) {
  Datum result;
  result.kind_ = Kind::Tuple;
  result.type_ = type;
  for (const Datum& item : items) {
    result.weight_ += item.weight_;
    result.depth_ = std::max(result.depth_, item.depth_ + 1);
  }
  require(result.depth_ <= limits::kNesting && result.weight_ <= limits::kPickleValues,
          "a tuple is too large or nested too deeply");
  result.items_ = std::make_shared<const Data>(std::move(items));
  return result;
}

Datum Datum::name(std::string dotted) {
  Datum result{Arg(std::move(dotted))};
  result.kind_ = Kind::Name;
  return result;
}

Datum Datum::maybe(const Arg& present, const Datum& payload) {
  if (present.is(Arg::Kind::Bool)) return present.boolean() ? payload : Datum();
  Datum result = tuple({present, payload});
  result.kind_ = Kind::Maybe;
  return result;
}

Datum Datum::either(const Arg& condition, const Datum& yes, const Datum& no, std::string reason) {
  if (condition.is(Arg::Kind::Bool)) return condition.boolean() ? yes : no;
  Datum result = tuple({condition, yes, no});
  result.kind_ = Kind::Either;
  result.arg_ = std::move(reason);
  return result;
}

Datum Datum::undefined() {
  Datum result;
  result.kind_ = Kind::Undefined;
  return result;
}

Datum Datum::broken(std::string reason) {
  Datum result{Arg(std::move(reason))};
  result.kind_ = Kind::Broken;
  return result;
}

void Datum::check_usable() const {
  if (kind_ == Kind::Undefined) throw Raised{"a variable is read before it is set", nullptr};
  if (kind_ != Kind::Broken && kind_ != Kind::Either) return;
  if (text().empty()) throw AlreadyRefused();
  decline(text(), "pin the input sizes that the control flow depends on, or change the model");
}

void Datum::mismatch(const char* wanted) const {
  check_usable();
  if (kind_ == Kind::Maybe) {
    decline("this needs to know at compile time whether its argument is None",
            "test the argument with `is None` first");
  }
  decline(cat("expected ", wanted));
}

const Arg& Datum::arg() const {
  if (kind_ != Kind::Plain) mismatch("a number, a string or a tensor");
  return arg_;
}

const Data& Datum::items() const {
  if (!items_) mismatch("a tuple");
  return *items_;
}

const std::string& Datum::known_text() const {
  require(text().find(kUnknownText) == std::string::npos,
          "this string depends on a value that is known only at run time");
  return text();
}

CellId Datum::cell() const {
  if (kind_ != Kind::Cell) mismatch("a list, a dict or an object");
  return cell_;
}

bool identical(const Datum& a, const Datum& b) {
  if (a.kind_ != b.kind_ || a.cell_ != b.cell_ || !identical_plain(a.arg_, b.arg_)) return false;
  if (a.items_ == b.items_) return true;
  return std::ranges::equal(*a.items_, *b.items_,
                            [](const Datum& x, const Datum& y) { return identical(x, y); });
}

}  // namespace opcast::script
