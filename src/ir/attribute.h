// The compile-time arguments of a node.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "symbolic/dim.h"
#include "tensor/tensor.h"

namespace opcast {

using Strings = std::vector<std::string>;

// Immutable and cheap to copy. An accessor declines if the kind is another.
class Attribute {
 public:
  enum class Kind : uint8_t { Int, Float, DType, String, Ints, Floats, Strings, Dims, Tensor };

  // NOLINTBEGIN(google-explicit-constructor)
  template <std::integral T>
  Attribute(T value) : int_(static_cast<int64_t>(value)) {}
  Attribute(double value) : kind_(Kind::Float), float_(value) {}
  Attribute(DType value) : kind_(Kind::DType), int_(static_cast<int64_t>(value)) {}
  Attribute(const char* value);
  Attribute(std::string value);
  Attribute(Ints value);
  Attribute(Floats value);
  Attribute(Strings value);
  Attribute(Dims value);
  Attribute(Tensor value);
  // NOLINTEND(google-explicit-constructor)

  Kind kind() const { return kind_; }
  int64_t as_int() const;
  double as_float() const;
  DType as_dtype() const;
  const std::string& as_string() const;
  const Ints& as_ints() const;
  const Floats& as_floats() const;
  const Strings& as_strings() const;
  const Dims& as_dims() const;
  const Tensor& as_tensor() const;

  size_t hash() const;
  friend bool operator==(const Attribute& a, const Attribute& b);

 private:
  template <typename T>
  const T& boxed(Kind kind) const;

  Kind kind_ = Kind::Int;
  int64_t int_ = 0;
  double float_ = 0;
  std::shared_ptr<const void> box_;
};

// Named attributes, kept sorted by name.
class Attributes {
 public:
  using Entry = std::pair<std::string, Attribute>;

  Attributes();
  Attributes(std::initializer_list<Entry> entries);

  const Attribute* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }
  // Declines if there is none.
  const Attribute& at(std::string_view name) const;
  int64_t int_or(std::string_view name, int64_t otherwise) const;
  double float_or(std::string_view name, double otherwise) const;
  std::string string_or(std::string_view name, std::string_view otherwise) const;
  Ints ints_or(std::string_view name, Ints otherwise) const;

  void set(std::string_view name, Attribute value);
  void erase(std::string_view name);

  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  bool empty() const { return entries_.empty(); }
  friend bool operator==(const Attributes& a, const Attributes& b);

 private:
  std::vector<Entry> entries_;
};

}  // namespace opcast
