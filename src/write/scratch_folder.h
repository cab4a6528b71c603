// A private folder among the system's temporary files, which is removed with its contents.
#pragma once

#include <string>

namespace opcast {

class ScratchFolder {
 public:
  // Throws WriteError.
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  std::string path_of(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

}  // namespace opcast
