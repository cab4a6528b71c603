// Writes the files of a bundle.
#include <filesystem>

#include "partition/layout.h"
#include "targets/target.h"
#include "write/pending_file.h"
#include "write/replace_folder.h"
#include "write/write.h"

namespace opcast {
namespace {

namespace fs = std::filesystem;

// Replacing the folder must not take anything else of the user's with it.
void check_replaceable(const fs::path& folder) {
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
  replace_folder(folder, check_replaceable, fill);
}

void write_bundle(const Partition& partition, const std::string& folder,
                  ExternalData external_data) {
  replace_bundle(
      folder, [&](const std::string& scratch) { write_parts(partition, scratch, external_data); });
}

}  // namespace opcast
