#pragma once

#include <cstddef>

namespace opcast {

inline size_t mix_hash(size_t seed, size_t value) {
  return (seed ^ value ^ (seed >> 29U)) * 0x9e3779b97f4a7c15ULL + 1;
}

}  // namespace opcast
