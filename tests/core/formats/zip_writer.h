// Writes the zip files that the readers' tests and fuzzers read.
#pragma once

#include <libdeflate.h>

#include <cstdint>
#include <map>
#include <string>

#include "formats/archive.h"

namespace opcast {

using Records = std::map<std::string, std::string>;

struct ZipStyle {
  bool deflate = false;
  bool zip64 = false;
  bool checksums = true;
};

inline std::string little_endian(uint64_t value, size_t width) {
  std::string bytes;
  for (size_t i = 0; i < width; ++i) bytes += static_cast<char>(value >> (8 * i));
  return bytes;
}

inline std::string deflated(const std::string& bytes) {
  libdeflate_compressor* compressor = libdeflate_alloc_compressor(1);
  std::string packed(libdeflate_deflate_compress_bound(compressor, bytes.size()), '\0');
  packed.resize(libdeflate_deflate_compress(compressor, bytes.data(), bytes.size(), packed.data(),
                                            packed.size()));
  libdeflate_free_compressor(compressor);
  return packed;
}

inline std::string write_zip(const Records& records, ZipStyle style = {}) {
  const auto u16 = [](uint64_t value) { return little_endian(value, 2); };
  const auto u32 = [](uint64_t value) { return little_endian(value, 4); };
  const auto u64 = [](uint64_t value) { return little_endian(value, 8); };
  const auto narrow = [&](uint64_t value) { return u32(style.zip64 ? UINT32_MAX : value); };
  std::string zip;
  std::string directory;
  for (const auto& [name, bytes] : records) {
    const std::string stored = style.deflate ? deflated(bytes) : bytes;
    const uint32_t checksum = style.checksums ? libdeflate_crc32(0, bytes.data(), bytes.size()) : 0;
    const std::string extra =
        style.zip64 ? u16(1) + u16(24) + u64(bytes.size()) + u64(stored.size()) + u64(zip.size())
                    : "";
    const std::string shared = u16(45) + u16(0) + u16(style.deflate ? 8 : 0) + u32(0) +
                               u32(checksum) + narrow(stored.size()) + narrow(bytes.size()) +
                               u16(name.size()) + u16(extra.size());
    directory += "PK\x01\x02" + u16(45) + shared + u16(0) + u64(0) + narrow(zip.size());
    directory.append(name).append(extra);
    zip.append("PK\x03\x04").append(shared).append(name).append(extra).append(stored);
  }
  const uint64_t start = zip.size();
  zip += directory;
  if (style.zip64) {
    const uint64_t end = zip.size();
    zip += "PK\x06\x06" + u64(44) + u32(45) + u64(0) + u64(records.size()) + u64(records.size()) +
           u64(directory.size()) + u64(start) + "PK\x06\x07" + u32(0) + u64(end) + u32(1);
  }
  return zip + "PK\x05\x06" + u32(0) + u16(records.size()) + u16(records.size()) +
         narrow(directory.size()) + narrow(start) + u16(0);
}

inline Archive archive_of(const Records& records, ZipStyle style = {}) {
  return Archive(own_bytes(write_zip(records, style)));
}

inline Records records_of(const Archive& archive) {
  Records records;
  for (const std::string& name : archive.names()) records[name] = archive.read(name);
  return records;
}

}  // namespace opcast
