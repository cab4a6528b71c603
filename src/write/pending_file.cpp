#include "write/pending_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>
#include <utility>

#include "support/error.h"
#include "write/output_lock.h"

namespace opcast {
namespace {

namespace fs = std::filesystem;

std::string file_name_of(const std::string& path) { return fs::path(path).filename().string(); }

std::string descriptor_path(int descriptor) { return cat("/proc/self/fd/", descriptor); }

int open_unnamed([[maybe_unused]] const std::string& folder) {
#ifdef O_TMPFILE
  const int descriptor = ::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (descriptor < 0 || ::access(descriptor_path(descriptor).c_str(), F_OK) == 0) return descriptor;
  ::close(descriptor);
#endif
  return -1;
}

bool exists(const std::string& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

// Gives the file `source` the name `path` as well, in place of whatever had that name.
void also_name(const std::string& source, const std::string& path, const std::string& output) {
  const std::string twin = temporary_for(output);
  std::error_code error;
  fs::create_hard_link(source, twin, error);
  if (error) fs::copy_file(source, twin, error);
  if (!error) fs::rename(twin, path, error);
  if (!error) return;
  ::unlink(twin.c_str());
  fail_to_write(path, cat(error.message(), "; the output is whole, with this part kept as ",
                          printable(source)));
}

}  // namespace

PendingFile::PendingFile(const std::string& path) : PendingFile(path, path) {}

PendingFile::PendingFile(std::string path, std::string output)
    : path_(std::move(path)), output_(std::move(output)) {
  if (path_.empty()) throw WriteError("the output's path is empty");
  struct stat earlier {};
  const bool replaces = ::stat(path_.c_str(), &earlier) == 0;
  if (!replaces && errno != ENOENT) fail_to_write(path_, errno);
  if (replaces && S_ISDIR(earlier.st_mode))
    fail_to_write(path_, "it is a folder; name a file inside it");
  if (replaces && !S_ISREG(earlier.st_mode)) fail_to_write(path_, "it is not a regular file");

  descriptor_ = open_unnamed(folder_of(path_));
  while (descriptor_ < 0) {
    temporary_ = temporary_for(output_);
    descriptor_ = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor_ < 0 || claim_temporary(descriptor_)) break;
    ::close(std::exchange(descriptor_, -1));
  }
  if (descriptor_ < 0 && errno == ENOENT) fail_to_write(path_, "its folder does not exist");
  if (descriptor_ < 0) fail_to_write(path_, errno);
  if (replaces) ::fchmod(descriptor_, earlier.st_mode & 0777);
}

PendingFile::PendingFile(PendingFile&& other) noexcept
    : path_(std::move(other.path_)),
      output_(std::move(other.output_)),
      temporary_(std::exchange(other.temporary_, {})),
      descriptor_(std::exchange(other.descriptor_, -1)) {}

PendingFile::~PendingFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void PendingFile::reserve(uint64_t size) const {
#ifdef __linux__
  if (::fallocate(descriptor_, 0, 0, static_cast<off_t>(size)) == 0) return;
  if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG) fail_to_write(path_, errno);
#endif
  if (::ftruncate(descriptor_, static_cast<off_t>(size)) != 0) fail_to_write(path_, errno);
}

void PendingFile::write_at(uint64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written =
        ::pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) fail_to_write(path_, written < 0 ? errno : ENOSPC);
    bytes.remove_prefix(static_cast<size_t>(written));
    offset += static_cast<uint64_t>(written);
  }
}

void PendingFile::finish() {
  if (descriptor_ < 0) return;
  if (temporary_.empty()) {
    std::string name = temporary_for(output_);
    const std::string unnamed = descriptor_path(descriptor_);
    if (::linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      fail_to_write(path_, errno);
    }
    temporary_ = std::move(name);
  }
  // A network file system may report a failed write only now.
  if (::close(std::exchange(descriptor_, -1)) != 0 && errno != EINTR) fail_to_write(path_, errno);
}

void PendingFile::commit() {
  const OutputLock lock(output_);
  rename();
  lock.clear_leftovers();
}

void PendingFile::rename() {
  finish();
  if (std::rename(temporary_.c_str(), path_.c_str()) != 0) fail_to_write(path_, errno);
  temporary_.clear();
}

void commit_together(
    const std::vector<PendingFile*>& parts,
    const std::function<PendingFile(const std::vector<std::string>& names)>& write_index) {
  std::vector<std::string> names;
  names.reserve(parts.size());
  for (const PendingFile* part : parts) names.push_back(file_name_of(part->path_));
  PendingFile index = write_index(names);
  const OutputLock lock(index.path_);
  // What a full disk can refuse comes before the first commit.
  index.finish();
  for (PendingFile* part : parts) part->finish();

  const auto is_taken = [](const PendingFile* part) { return exists(part->path_); };
  if (!exists(index.path_) || std::ranges::none_of(parts, is_taken)) {
    for (PendingFile* part : parts) part->rename();
    index.rename();
    return lock.clear_leftovers();
  }

  for (size_t i = 0; i < parts.size(); ++i) names[i] = file_name_of(parts[i]->temporary_);
  write_index(names).rename();
  // The index on disk now names the temporary files, so a failure must leave them there.
  std::vector<std::string> in_use;
  in_use.reserve(parts.size());
  for (PendingFile* part : parts) in_use.push_back(std::exchange(part->temporary_, {}));
  for (size_t i = 0; i < parts.size(); ++i) also_name(in_use[i], parts[i]->path_, index.path_);
  index.rename();
  for (const std::string& path : in_use) ::unlink(path.c_str());
  lock.clear_leftovers();
}

void write_file_atomically(const std::string& path, std::string_view bytes) {
  PendingFile file(behind_links(path));
  file.write_at(0, bytes);
  file.commit();
}

}  // namespace opcast
