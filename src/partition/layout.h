// Where the parts of a bundle go.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "partition/partition.h"
#include "write/stream.h"

namespace opcast {

inline constexpr std::string_view kManifestFile = "manifest.json";
inline constexpr std::string_view kConstantsFile = "constants.bin";
inline constexpr std::string_view kSegmentPrefix = "segment_";

struct BundleLayout {
  explicit BundleLayout(const Partition& partition);

  std::vector<const Step*> segments;  // in the order of their numbers
  std::map<const Step*, std::string> files;
  std::vector<PlacedTensor> constants;  // parallel to Partition::constants
  uint64_t constant_bytes = 0;
};

}  // namespace opcast
