// libFuzzer's entry point. OPCAST_FUZZ_TARGET names the target.
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iostream>

#include "targets.h"

namespace {

const opcast::FuzzTarget& chosen_target() {
  const char* name = std::getenv("OPCAST_FUZZ_TARGET");
  for (const opcast::FuzzTarget& target : opcast::fuzz_targets()) {
    if (name != nullptr && target.name == name) return target;
  }
  std::cerr << "Set OPCAST_FUZZ_TARGET to one of:";
  for (const opcast::FuzzTarget& target : opcast::fuzz_targets()) std::cerr << ' ' << target.name;
  std::cerr << '\n';
  std::_Exit(2);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const opcast::FuzzTarget& target = chosen_target();
  opcast::run_fuzz_target(target, {reinterpret_cast<const char*>(data), size});
  return 0;
}
