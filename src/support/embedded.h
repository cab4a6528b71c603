// The files under data/, which the build compiles into the library.
#pragma once

#include <span>
#include <string_view>

namespace opcast {

struct EmbeddedFile {
  std::string_view name;  // relative to data/
  std::string_view text;
};

std::span<const EmbeddedFile> embedded_files();
// Throws InternalError if there is none.
std::string_view embedded_file(std::string_view name);

}  // namespace opcast
