// The limits on how much work a model may ask for; docs/trust.md lists them.
#pragma once

#include <cstddef>

namespace opcast {

// A fuzzer would spend all its time on the way to the real limits, so its build has lower ones.
constexpr size_t work_limit(size_t usual) {
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
  return usual / 64;
#else
  return usual;
#endif
}

}  // namespace opcast
