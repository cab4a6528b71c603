// libFuzzer's entry point. OPCAST_FUZZ_TARGET names the target.
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string>

#include "mutate_words.h"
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

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  static const bool is_text = chosen_target().is_text;
  char* const bytes = reinterpret_cast<char*>(data);
  // libFuzzer stacks up to five mutations, and one of its own usually breaks the syntax.
  constexpr unsigned kOneIn = 6;
  if (is_text && seed % kOneIn != 0) {
    std::string text(bytes, size);
    if (opcast::mutate_words(text, seed)) return text.copy(bytes, most);
  }
  return LLVMFuzzerMutate(data, size, most);
}
