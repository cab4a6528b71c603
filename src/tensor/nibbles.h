// A file holds two 4-bit elements in each byte, the first in the low bits. A Tensor has one in
// each.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tensor/tensor.h"

namespace opcast {

// The element of a 4-bit type that the low bits of `bits` stand for. An int4 is sign-extended.
constexpr std::byte from_nibble(DType dtype, std::byte bits) {
  const std::byte low = bits & std::byte{0x0f};
  return dtype == DType::I4 && low >= std::byte{8} ? low | std::byte{0xf0} : low;
}

// What a file holds for a tensor: a uint8 vector if its type has 4 bits, and otherwise itself.
Tensor as_stored(const Tensor& tensor);
uint64_t stored_bytes(const Tensor& tensor);

// The reverse of `as_stored`, and as lazy. Declines unless `bytes` are as many as `shape` needs.
Tensor unpacked_nibbles(const Tensor& bytes, DType dtype, Ints shape);

}  // namespace opcast
