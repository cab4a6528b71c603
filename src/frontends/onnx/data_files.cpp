#include "frontends/onnx/data_files.h"

#include <algorithm>
#include <system_error>

#include "formats/archive.h"
#include "formats/byte_reader.h"
#include "frontends/onnx/wire.h"

namespace opcast::onnx {
namespace {

namespace fs = std::filesystem;

// Some exporters write a file for each weight, which is more than a process may hold open.
constexpr size_t kMostOpenFiles = 64;

class ClosedFile final : public Storage {
 public:
  ClosedFile(std::string path, uint64_t size) : path_(std::move(path)), size_(size) {}

  uint64_t size() const override { return size_; }
  void read(uint64_t offset, std::span<std::byte> into) const override {
    open_file(path_)->read(offset, into);
  }

 private:
  std::string path_;
  uint64_t size_;
};

bool lies_in(const fs::path& file, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, file).in1 == folder.end();
}

}  // namespace

// A download cache links the model and its data to files in one other folder, so the folder that
// the model's own link leads to counts as well.
fs::path DataFiles::resolve(const std::string& location) const {
  const std::string shown = cat("its data file '", printable(location), "'");
  if (model_path_.empty()) throw FormatError(cat(shown, " has no folder to be found in"));
  if (location.empty() || location.find('\0') != std::string::npos) {
    throw FormatError(cat(shown, " has no usable name"));
  }
  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(model_path_, error).parent_path(), error);
  const fs::path real_folder = fs::canonical(model_path_, error).parent_path();
  const fs::path file = fs::weakly_canonical(folder / location, error);
  if (error) throw FormatError(cat(shown, " cannot be reached: ", error.message()));
  if (!lies_in(file, folder) && !lies_in(file, real_folder)) {
    throw FormatError(cat(shown, " lies outside the model's folder. Copy it into that folder"));
  }
  if (!fs::exists(fs::symlink_status(file, error)) || fs::is_symlink(file, error)) {
    throw FormatError(cat(shown, " is missing. Copy or download it to the model's folder"));
  }
  if (!fs::is_regular_file(file, error)) throw FormatError(cat(shown, " is not a plain file"));
  return file;
}

StoragePtr DataFiles::open(const std::string& location) {
  constexpr std::string_view kPointer = "version https://git-lfs";
  if (const auto known = files_.find(location); known != files_.end()) return known->second;
  const std::string path = resolve(location);
  StoragePtr file = open_file(path);
  if (file->size() >= kPointer.size() && read_bytes(*file, 0, kPointer.size()) == kPointer) {
    throw FormatError(cat("its data file '", printable(location),
                          "' is a Git LFS pointer: the real file was never fetched. Run `git lfs "
                          "pull`"));
  }
  if (files_.size() >= kMostOpenFiles) file = std::make_shared<ClosedFile>(path, file->size());
  paths_.push_back(path);
  return files_[location] = file;
}

StoragePtr DataFiles::range(const std::string& location, uint64_t offset, uint64_t size) {
  const StoragePtr file = open(location);
  if (offset > file->size() || size > file->size() - offset) {
    throw FormatError(cat("its data file '", printable(location), "' is truncated: it has ",
                          file->size(), " bytes, and a weight of ", size, " starts at ", offset,
                          ". Copy or download it again"));
  }
  StoragePtr& part = ranges_[{location, offset, size}];
  if (!part) part = part_of(file, offset, size);
  return part;
}

}  // namespace opcast::onnx
