#include "ir/attribute.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "support/error.h"

namespace opcast {
namespace {

template <typename T>
std::shared_ptr<const void> box(T value) {
  return std::make_shared<T>(std::move(value));
}

// Floats are compared by their bits, so that NaN equals itself and -0 differs from 0.
uint64_t bits(double number) { return std::bit_cast<uint64_t>(number); }

template <typename Range, typename Hash>
size_t hash_each(const Range& items, Hash hash) {
  size_t result = items.size();
  for (const auto& item : items) result = result * 1000003 + static_cast<size_t>(hash(item));
  return result;
}

void require_kind(Attribute::Kind actual, Attribute::Kind wanted) {
  require(actual == wanted, "an attribute is of the wrong kind");
}

}  // namespace

Attribute::Attribute(const char* value) : Attribute(std::string(value)) {}
Attribute::Attribute(std::string value) : kind_(Kind::String), box_(box(std::move(value))) {}
Attribute::Attribute(Ints value) : kind_(Kind::Ints), box_(box(std::move(value))) {}
Attribute::Attribute(Floats value) : kind_(Kind::Floats), box_(box(std::move(value))) {}
Attribute::Attribute(Strings value) : kind_(Kind::Strings), box_(box(std::move(value))) {}
Attribute::Attribute(Dims value) : kind_(Kind::Dims), box_(box(std::move(value))) {}
Attribute::Attribute(Tensor value) : kind_(Kind::Tensor), box_(box(std::move(value))) {}

template <typename T>
const T& Attribute::boxed(Kind kind) const {
  require_kind(kind_, kind);
  return *static_cast<const T*>(box_.get());
}

int64_t Attribute::as_int() const {
  require_kind(kind_, Kind::Int);
  return int_;
}

double Attribute::as_float() const {
  require_kind(kind_, Kind::Float);
  return float_;
}

DType Attribute::as_dtype() const {
  require_kind(kind_, Kind::DType);
  return static_cast<DType>(int_);
}

const std::string& Attribute::as_string() const { return boxed<std::string>(Kind::String); }
const Ints& Attribute::as_ints() const { return boxed<Ints>(Kind::Ints); }
const Floats& Attribute::as_floats() const { return boxed<Floats>(Kind::Floats); }
const Strings& Attribute::as_strings() const { return boxed<Strings>(Kind::Strings); }
const Dims& Attribute::as_dims() const { return boxed<Dims>(Kind::Dims); }
const Tensor& Attribute::as_tensor() const { return boxed<Tensor>(Kind::Tensor); }

size_t Attribute::hash() const {
  switch (kind_) {
    case Kind::Int:
    case Kind::DType:
      return static_cast<size_t>(int_);
    case Kind::Float:
      return bits(float_);
    case Kind::String:
      return std::hash<std::string>()(as_string());
    case Kind::Ints:
      return hash_each(as_ints(), std::identity());
    case Kind::Floats:
      return hash_each(as_floats(), bits);
    case Kind::Strings:
      return hash_each(as_strings(), std::hash<std::string>());
    case Kind::Dims:
      return hash_each(as_dims(), std::mem_fn(&Dim::hash));
    case Kind::Tensor:
      return as_tensor().hash();
  }
  return 0;
}

bool operator==(const Attribute& a, const Attribute& b) {
  using Kind = Attribute::Kind;
  if (a.kind_ != b.kind_) return false;
  switch (a.kind_) {
    case Kind::Int:
    case Kind::DType:
      return a.int_ == b.int_;
    case Kind::Float:
      return bits(a.float_) == bits(b.float_);
    case Kind::String:
      return a.as_string() == b.as_string();
    case Kind::Ints:
      return a.as_ints() == b.as_ints();
    case Kind::Floats:
      return std::ranges::equal(a.as_floats(), b.as_floats(), {}, bits, bits);
    case Kind::Strings:
      return a.as_strings() == b.as_strings();
    case Kind::Dims:
      return a.as_dims() == b.as_dims();
    case Kind::Tensor:
      return a.as_tensor().same_as(b.as_tensor());
  }
  return false;
}

Attributes::Attributes() = default;

Attributes::Attributes(std::initializer_list<Entry> entries) {
  entries_.reserve(entries.size());
  for (const auto& [name, value] : entries) set(name, value);
}

const Attribute* Attributes::find(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.first == name) return &entry.second;
  }
  return nullptr;
}

const Attribute& Attributes::at(std::string_view name) const {
  const Attribute* found = find(name);
  if (!found) decline(cat("the attribute '", name, "' is missing"));
  return *found;
}

int64_t Attributes::int_or(std::string_view name, int64_t otherwise) const {
  const Attribute* found = find(name);
  return found ? found->as_int() : otherwise;
}

double Attributes::float_or(std::string_view name, double otherwise) const {
  const Attribute* found = find(name);
  return found ? found->as_float() : otherwise;
}

std::string Attributes::string_or(std::string_view name, std::string_view otherwise) const {
  const Attribute* found = find(name);
  return found ? found->as_string() : std::string(otherwise);
}

Ints Attributes::ints_or(std::string_view name, Ints otherwise) const {
  if (const Attribute* found = find(name)) return found->as_ints();
  return otherwise;
}

void Attributes::set(std::string_view name, Attribute value) {
  auto place = entries_.begin();
  while (place != entries_.end() && place->first < name) ++place;
  if (place != entries_.end() && place->first == name) {
    place->second = std::move(value);
  } else {
    entries_.emplace(place, std::string(name), std::move(value));
  }
}

void Attributes::erase(std::string_view name) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.first == name; });
}

bool operator==(const Attributes& a, const Attributes& b) { return a.entries_ == b.entries_; }

}  // namespace opcast
