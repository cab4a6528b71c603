// Keeps the writers of one output apart, and clears up after those that were killed. Everything
// here throws WriteError.
#pragma once

#include <string>

namespace opcast {

// Held while `output` is replaced. It excludes other threads and other processes, and the system
// releases it if its process dies.
class OutputLock {
 public:
  explicit OutputLock(std::string output);
  ~OutputLock();
  OutputLock(const OutputLock&) = delete;
  OutputLock& operator=(const OutputLock&) = delete;

  // Removes the output's temporary files and folders that no living writer has claimed. Call it
  // only once the output is replaced, since the earlier one may have needed them.
  void clear_leftovers() const;

 private:
  std::string output_, path_;
  int descriptor_ = -1;
};

// A new name beside `output`, by which a later writer of it can tell whose the file was.
std::string temporary_for(const std::string& output);
// Protects a temporary file or folder for as long as `descriptor` is open. False if it was cleared
// away first.
bool claim_temporary(int descriptor);

// The file that a symbolic link points to, whether or not it exists yet. Otherwise `path`.
std::string behind_links(const std::string& path);
std::string folder_of(const std::string& path);

[[noreturn]] void fail_to_write(const std::string& path, const std::string& why);
[[noreturn]] void fail_to_write(const std::string& path, int error);

}  // namespace opcast
