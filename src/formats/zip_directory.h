// The table of contents of a zip file.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tensor/tensor.h"

namespace opcast {

struct ZipEntry {
  std::string name;
  uint64_t header_offset = 0;
  uint64_t stored_size = 0;
  uint64_t size = 0;
  uint32_t checksum = 0;
  bool deflated = false;
};

// Both throw FormatError.
std::vector<ZipEntry> read_zip_directory(const Storage& zip);
// Where the entry's bytes start. All `stored_size` of them lie within the file.
uint64_t zip_data_offset(const Storage& zip, const ZipEntry& entry);

}  // namespace opcast
