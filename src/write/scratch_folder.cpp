#include "write/scratch_folder.h"

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "support/error.h"

namespace opcast {

ScratchFolder::ScratchFolder() {
  std::error_code error;
  path_ = std::filesystem::temp_directory_path(error) / "opcast-XXXXXX";
  if (!error && mkdtemp(path_.data()) == nullptr) error.assign(errno, std::generic_category());
  if (!error) return;
  throw WriteError(cat("cannot make a temporary folder: ", error.message(),
                       ". Set TMPDIR to a folder that can be written"));
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace opcast
