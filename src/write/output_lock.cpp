#include "write/output_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <filesystem>
#include <random>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "support/error.h"
#include "support/interrupt.h"
#include "support/scan.h"

namespace opcast {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kEnding = ".tmp";
constexpr size_t kRandomDigits = 16;

// It has a checksum of the output's name, since the name itself may be as long as a name can be.
std::string temporary_prefix(const std::string& output) {
  const std::string name = fs::path(output).filename().string();
  return cat("opcast-", crc32_z(0, reinterpret_cast<const Bytef*>(name.data()), name.size()), "-");
}

bool is_temporary(std::string_view name, std::string_view prefix) {
  return name.size() == prefix.size() + kRandomDigits + kEnding.size() &&
         name.starts_with(prefix) && name.ends_with(kEnding) &&
         std::ranges::all_of(name.substr(prefix.size(), kRandomDigits), is_digit);
}

bool is_held_by_another(int descriptor) {
  return ::flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

bool has_name(int descriptor, const std::string& path) {
  struct stat opened {};
  struct stat named {};
  return ::fstat(descriptor, &opened) == 0 && ::lstat(path.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

}  // namespace

OutputLock::OutputLock(std::string output)
    : output_(std::move(output)),
      path_(cat(folder_of(output_), "/", temporary_prefix(output_), "lock", kEnding)) {
  while (true) {
    descriptor_ = ::open(path_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    // Another user's lock can be taken without the right to write to it.
    if (descriptor_ < 0 && errno == EACCES) {
      descriptor_ = ::open(path_.c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
      errno = EACCES;
    }
    if (descriptor_ < 0) fail_to_write(output_, errno);
    // A holder removes the file before it lets go, so a lock on a removed file is worth nothing.
    if (!is_held_by_another(descriptor_) && has_name(descriptor_, path_)) return;
    ::close(descriptor_);
    poll_interrupt();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

OutputLock::~OutputLock() {
  ::unlink(path_.c_str());
  ::close(descriptor_);
}

void OutputLock::clear_leftovers() const {
  const std::string prefix = temporary_prefix(output_);
  std::vector<fs::path> leftovers;
  std::error_code ignored;
  for (fs::directory_iterator entry(folder_of(output_), ignored); entry != fs::directory_iterator();
       entry.increment(ignored)) {
    if (is_temporary(entry->path().filename().string(), prefix)) leftovers.push_back(entry->path());
  }
  for (const fs::path& path : leftovers) {
    const int descriptor = ::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0) continue;
    if (::flock(descriptor, LOCK_SH | LOCK_NB) == 0) fs::remove_all(path, ignored);
    ::close(descriptor);
  }
}

std::string temporary_for(const std::string& output) {
  std::random_device random;
  std::string digits;
  while (digits.size() < kRandomDigits) digits += to_string(random());
  return cat(folder_of(output), "/", temporary_prefix(output), digits.substr(0, kRandomDigits),
             kEnding);
}

bool claim_temporary(int descriptor) {
  struct stat status {};
  return !is_held_by_another(descriptor) && ::fstat(descriptor, &status) == 0 &&
         status.st_nlink > 0;
}

std::string behind_links(const std::string& path) {
  constexpr int kMostLinks = 40;
  fs::path target = path;
  std::error_code error;
  for (int links = 0; fs::is_symlink(target, error); ++links) {
    if (links == kMostLinks) fail_to_write(path, ELOOP);
    target = target.parent_path() / fs::read_symlink(target, error);
    if (error) fail_to_write(path, error.value());
  }
  return target.string();
}

std::string folder_of(const std::string& path) {
  const fs::path folder = fs::path(path).parent_path();
  return folder.empty() ? "." : folder.string();
}

void fail_to_write(const std::string& path, const std::string& why) {
  throw WriteError(cat("cannot write ", printable(path), ": ", why));
}

void fail_to_write(const std::string& path, int error) {
  fail_to_write(path, std::generic_category().message(error));
}

}  // namespace opcast
