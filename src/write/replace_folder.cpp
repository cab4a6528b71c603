#include "write/replace_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "write/output_lock.h"

namespace opcast {
namespace {

namespace fs = std::filesystem;

class ScratchFolder {
 public:
  explicit ScratchFolder(const fs::path& output) : path_(temporary_for(output)) {
    // Holding the lock keeps another writer from clearing it away before it is claimed.
    const OutputLock lock(output);
    fs::create_directory(path_);
    descriptor_ = ::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    claim_temporary(descriptor_);
  }
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
    ::close(descriptor_);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  int descriptor_ = -1;
};

// Afterwards the old folder, if there was one, is at `scratch`.
void swap_in(const fs::path& scratch, const fs::path& folder) {
  if (!fs::exists(folder)) return fs::rename(scratch, folder);
#ifdef RENAME_EXCHANGE
  if (::renameat2(AT_FDCWD, scratch.c_str(), AT_FDCWD, folder.c_str(), RENAME_EXCHANGE) == 0)
    return;
#endif
  // This file system cannot swap, so for a moment the old folder has another name.
  const fs::path aside = temporary_for(folder);
  fs::rename(folder, aside);
  fs::rename(scratch, folder);
  fs::rename(aside, scratch);
}

}  // namespace

void replace_folder(const std::string& folder,
                    const std::function<void(const std::string&)>& check_replaceable,
                    const std::function<void(const std::string&)>& fill) {
  try {
    fs::path place = fs::weakly_canonical(fs::absolute(folder));
    if (!place.has_filename()) place = place.parent_path();
    place = behind_links(place);
    if (!fs::exists(place.parent_path())) fail_to_write(folder, "its folder does not exist");
    if (const OutputLock lock(place); fs::exists(place)) check_replaceable(place);
    const ScratchFolder scratch(place);
    fill(scratch.path());
    const OutputLock lock(place);
    if (fs::exists(place)) check_replaceable(place);
    swap_in(scratch.path(), place);
    lock.clear_leftovers();
  } catch (const fs::filesystem_error& error) {
    fail_to_write(folder, error.code().message());
  }
}

}  // namespace opcast
