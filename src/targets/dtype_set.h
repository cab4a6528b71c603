// A set of element types.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>

#include "tensor/dtype.h"

namespace opcast {

class DTypeSet {
 public:
  constexpr DTypeSet() = default;
  constexpr DTypeSet(std::initializer_list<DType> dtypes) {
    for (const DType dtype : dtypes) add(dtype);
  }
  static constexpr DTypeSet all() { return DTypeSet(UINT32_MAX); }

  constexpr bool has(DType dtype) const { return (bits_ & bit(dtype)) != 0; }
  constexpr bool empty() const { return bits_ == 0; }
  constexpr void add(DType dtype) { bits_ |= bit(dtype); }
  constexpr DTypeSet operator|(DTypeSet other) const { return DTypeSet(bits_ | other.bits_); }
  constexpr DTypeSet operator&(DTypeSet other) const { return DTypeSet(bits_ & other.bits_); }
  constexpr DTypeSet operator-(DTypeSet other) const { return DTypeSet(bits_ & ~other.bits_); }

 private:
  constexpr explicit DTypeSet(uint32_t bits) : bits_(bits) {}
  static constexpr uint32_t bit(DType dtype) { return uint32_t{1} << static_cast<int>(dtype); }

  uint32_t bits_ = 0;
};

// "float32, float64"
std::string to_string(DTypeSet dtypes);

}  // namespace opcast
