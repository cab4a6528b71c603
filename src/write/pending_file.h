// Output files that appear whole or not at all. Everything here throws WriteError.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace opcast {

// A file that is to replace `path`. It leaves no trace unless it is committed; where the file
// system allows, not even if the process is killed. A commit clears up what killed writers left.
class PendingFile {
 public:
  explicit PendingFile(const std::string& path);
  // A part of `output`, which lies in the same folder.
  PendingFile(std::string path, std::string output);
  PendingFile(PendingFile&& other) noexcept;
  PendingFile& operator=(PendingFile&&) = delete;
  ~PendingFile();

  const std::string& path() const { return path_; }
  // Sets the size, so that a full disk shows at once. What is never written reads as zeros.
  void reserve(uint64_t size) const;
  // Threads may write different parts at once.
  void write_at(uint64_t offset, std::string_view bytes) const;
  void commit();

 private:
  friend void commit_together(const std::vector<PendingFile*>& parts,
                              const std::function<PendingFile(const std::vector<std::string>&)>&);
  // Gives the finished file its temporary name, and closes it.
  void finish();
  // The caller holds the output's lock.
  void rename();

  std::string path_, output_;
  std::string temporary_;  // empty while the file has no name, and once it is committed
  int descriptor_ = -1;
};

// Replaces an index file and the parts beside it that it names, such that at every moment the index
// on disk names a whole and matching set, however many writers there are.
// `write_index` is given the parts' file names, and is
// called a second time, with temporary names, if an earlier index may name the usual ones.
void commit_together(
    const std::vector<PendingFile*>& parts,
    const std::function<PendingFile(const std::vector<std::string>& names)>& write_index);

void write_file_atomically(const std::string& path, std::string_view bytes);

}  // namespace opcast
