#include "support/embedded.h"

#include "support/error.h"

namespace opcast {

std::string_view embedded_file(std::string_view name) {
  for (const EmbeddedFile& file : embedded_files()) {
    if (file.name == name) return file.text;
  }
  throw InternalError(cat("data/", name, " is not built in"));
}

}  // namespace opcast
