#pragma once

#include <string>

namespace opcast {

// What an output says of a source file. The folders would give away the machine that exported it.
inline std::string source_name(const std::string& path) {
  return path.substr(path.find_last_of("/\\") + 1);
}

}  // namespace opcast
