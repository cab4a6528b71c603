// Names that are unique within one model.
#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>

#include "support/text.h"

namespace opcast {

class UniqueNames {
 public:
  explicit UniqueNames(size_t expected = 0) : repeats_(expected) {}

  // False if the name is taken.
  bool claim(const std::string& name) { return repeats_.try_emplace(name, 0).second; }

  // `wish`, or else the first free one of wish_1, wish_2 and so on.
  std::string make(const std::string& wish) {
    const auto [entry, is_new] = repeats_.try_emplace(wish, 0);
    if (is_new) return wish;
    uint64_t& repeats = entry->second;
    std::string name;
    do {
      name = cat(wish, '_', ++repeats);
    } while (!claim(name));
    return name;
  }

 private:
  std::unordered_map<std::string, uint64_t> repeats_;
};

}  // namespace opcast
