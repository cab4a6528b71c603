// Writes a bundle beside its place, and then moves it there in one step.
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "partition/layout.h"
#include "targets/target.h"
#include "write/pending_file.h"
#include "write/write.h"

namespace opcast {
namespace {

namespace fs = std::filesystem;

class ScratchFolder {
 public:
  explicit ScratchFolder(const fs::path& beside) {
    for (int attempt = 0; path_.empty(); ++attempt) {
      const fs::path candidate = beside.parent_path() / cat(".", beside.filename().string(), ".",
                                                            ::getpid(), "-", attempt);
      if (fs::create_directory(candidate)) path_ = candidate;
    }
  }
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

// Replacing the folder must not take anything else of the user's with it.
void check_replaceable(const fs::path& folder) {
  if (!fs::exists(folder)) return;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    const bool is_ours =
        name == kManifestFile || name == kConstantsFile || name.starts_with(kSegmentPrefix);
    if (is_ours && entry.is_regular_file() && fs::exists(folder / kManifestFile) &&
        fs::exists(folder / kConstantsFile))
      continue;
    throw WriteError(cat(printable(folder.string()), " holds ", printable(name),
                         ", which is no part of a bundle; choose a new or empty folder"));
  }
}

// Afterwards the old bundle, if there was one, is at `scratch`.
void swap_in(const fs::path& scratch, const fs::path& folder) {
  if (fs::exists(folder)) {
#ifdef RENAME_EXCHANGE
    if (::renameat2(AT_FDCWD, scratch.c_str(), AT_FDCWD, folder.c_str(), RENAME_EXCHANGE) == 0)
      return;
#endif
    // This file system cannot swap, so for a moment the old bundle has another name.
    const fs::path aside = scratch.string() + ".old";
    fs::rename(folder, aside);
    fs::rename(scratch, folder);
    fs::rename(aside, scratch);
  } else {
    fs::rename(scratch, folder);
  }
}

void write_parts(const Partition& partition, const fs::path& folder, ExternalData external_data) {
  const BundleLayout layout(partition);
  for (const Step* segment : layout.segments) {
    const Compiled& compiled = segment->compiled;
    write_model(*compiled.graph,
                {.opset = compiled.opset,
                 .highest_ir_version = compiled.target->highest_ir_version,
                 .external_data = external_data},
                folder / layout.files.at(segment));
  }
  PendingFile constants(folder / kConstantsFile);
  if (layout.constant_bytes > 0) constants.reserve(layout.constant_bytes);
  stream_tensors(
      layout.constants,
      [&](uint64_t offset, std::string_view bytes) { constants.write_at(offset, bytes); }, {});
  constants.commit();
  write_file_atomically(folder / kManifestFile, manifest_of(partition).text());
}

}  // namespace

BundleLayout::BundleLayout(const Partition& partition) {
  for_each_step(partition.steps, [&](const Step& step) {
    if (step.kind != Step::Kind::Onnx) return;
    files.emplace(&step, cat(kSegmentPrefix, segments.size(), ".onnx"));
    segments.push_back(&step);
  });
  constexpr uint64_t kAlignment = 64;
  for (const Value value : partition.constants) {
    const uint64_t offset = (constant_bytes + kAlignment - 1) / kAlignment * kAlignment;
    constants.push_back({offset, *value.constant()});
    constant_bytes = offset + value.constant()->bytes();
  }
}

void replace_bundle(const std::string& folder,
                    const std::function<void(const std::string&)>& fill) {
  try {
    fs::path place = fs::weakly_canonical(fs::absolute(folder));
    if (!place.has_filename()) place = place.parent_path();
    check_replaceable(place);
    const ScratchFolder scratch(place);
    fill(scratch.path().string());
    swap_in(scratch.path(), place);
  } catch (const fs::filesystem_error& error) {
    throw WriteError(
        cat("cannot write the bundle ", printable(folder), ": ", error.code().message()));
  }
}

void write_bundle(const Partition& partition, const std::string& folder,
                  ExternalData external_data) {
  replace_bundle(
      folder, [&](const std::string& scratch) { write_parts(partition, scratch, external_data); });
}

}  // namespace opcast
