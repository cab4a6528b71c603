// Files are read with pread: a mapped file that shrinks would end the process with SIGBUS.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <string>
#include <system_error>
#include <utility>

#include "formats/archive.h"
#include "support/error.h"

namespace opcast {
namespace {

class File final : public Storage {
 public:
  // O_NONBLOCK keeps a named pipe from hanging the call.
  explicit File(const std::string& path)
      : label_(printable(path)),
        descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (descriptor_ < 0) fail();
  }
  ~File() override { close(descriptor_); }
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  void measure() {
    struct stat status {};
    if (fstat(descriptor_, &status) != 0) fail();
    if (S_ISDIR(status.st_mode)) {
      throw FormatError(cat(label_,
                            " is a folder. Give the file that torch.export.save or "
                            "torch.jit.save wrote; if this is that file unzipped, zip it again"));
    }
    if (!S_ISREG(status.st_mode)) {
      throw FormatError(cat(label_, " is a pipe or a device. Save the model to a file first"));
    }
    size_ = static_cast<uint64_t>(status.st_size);
  }

  uint64_t size() const override { return size_; }

  void read(uint64_t offset, std::span<std::byte> into) const override {
    while (!into.empty()) {
      const ssize_t count =
          pread(descriptor_, into.data(), into.size(), static_cast<off_t>(offset));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail();
      if (count == 0) throw FormatError(cat(label_, " shrank while it was being read"));
      offset += static_cast<uint64_t>(count);
      into = into.subspan(static_cast<size_t>(count));
    }
  }

 private:
  [[noreturn]] void fail() const {
    const std::string cause = std::generic_category().message(errno);
    throw FormatError(cat("cannot read ", label_, ": ", cause));
  }

  std::string label_;
  int descriptor_;
  uint64_t size_ = 0;
};

}  // namespace

StoragePtr open_file(const std::string& path) {
  auto file = std::make_shared<File>(path);
  file->measure();
  return file;
}

StoragePtr own_bytes(std::string bytes) {
  auto owner = std::make_shared<const std::string>(std::move(bytes));
  return borrow_memory(owner->data(), owner->size(), owner);
}

}  // namespace opcast
