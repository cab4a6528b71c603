#include "formats/zip_directory.h"

#include <algorithm>
#include <string_view>

#include "formats/byte_reader.h"
#include "formats/limits.h"

namespace opcast {
namespace {

constexpr const char* kDamaged = "the zip directory is damaged; copy or download the file again";
constexpr std::string_view kLocalMark = "PK\x03\x04";
constexpr std::string_view kEntryMark = "PK\x01\x02";
constexpr std::string_view kEndMark = "PK\x05\x06";
constexpr std::string_view kEnd64Mark = "PK\x06\x06";
constexpr std::string_view kLocator64Mark = "PK\x06\x07";
constexpr uint64_t kLocalBytes = 30;
constexpr uint64_t kEndBytes = 22;
constexpr uint64_t kEnd64Bytes = 56;
constexpr uint64_t kLocator64Bytes = 20;
constexpr uint64_t kLongestComment = 0xFFFF;
constexpr uint64_t kSeeZip64 = 0xFFFFFFFF;

void check_range(const Storage& zip, uint64_t offset, uint64_t count) {
  if (offset > zip.size() || count > zip.size() - offset) throw FormatError(kDamaged);
}

std::string read_range(const Storage& zip, uint64_t offset, uint64_t count) {
  check_range(zip, offset, count);
  return read_bytes(zip, offset, count);
}

void expect_mark(ByteReader& reader, std::string_view mark) {
  if (reader.bytes(mark.size()) != mark) throw FormatError(kDamaged);
}

struct Extent {
  uint64_t size = 0;
  uint64_t offset = 0;
};

[[noreturn]] void report_truncation(const Storage& zip) {
  throw FormatError(cat("the archive is truncated: its ", zip.size(),
                        " bytes do not end in a zip directory. Copy or download it again"));
}

// A file that was cut short can end in an archive that it holds, whose offsets point elsewhere.
Extent directory_ending_at(const Storage& zip, ByteReader size_and_offset, uint64_t end) {
  const Extent extent{.size = size_and_offset.number(size_and_offset.rest().size() / 2),
                      .offset = size_and_offset.number(size_and_offset.rest().size())};
  if (extent.offset > end || extent.size != end - extent.offset) report_truncation(zip);
  return extent;
}

Extent find_directory(const Storage& zip) {
  constexpr uint64_t kZip64Bytes = kEnd64Bytes + kLocator64Bytes;
  const uint64_t tail_size = std::min(zip.size(), kZip64Bytes + kEndBytes + kLongestComment);
  const uint64_t tail_start = zip.size() - tail_size;
  const std::string bytes = read_range(zip, tail_start, tail_size);
  const std::string_view tail = bytes;
  const size_t end =
      tail_size < kEndBytes ? std::string::npos : tail.rfind(kEndMark, tail_size - kEndBytes);
  if (end == std::string::npos) report_truncation(zip);
  if (end >= kZip64Bytes && tail.substr(end - kLocator64Bytes).starts_with(kLocator64Mark) &&
      tail.substr(end - kZip64Bytes).starts_with(kEnd64Mark)) {
    const size_t end64 = end - kZip64Bytes;
    return directory_ending_at(zip, {tail.substr(end64 + 40, 16), kDamaged}, tail_start + end64);
  }
  return directory_ending_at(zip, {tail.substr(end + 12, 8), kDamaged}, tail_start + end);
}

// The zip64 extra field holds, in this order, only the numbers that did not fit.
void apply_zip64(std::string_view extra, ZipEntry& entry) {
  ByteReader fields(extra, kDamaged);
  while (fields.rest().size() >= 4) {
    const uint64_t id = fields.number(2);
    ByteReader field(fields.bytes(fields.number(2)), kDamaged);
    if (id != 1) continue;
    for (uint64_t* number : {&entry.size, &entry.stored_size, &entry.header_offset}) {
      if (*number == kSeeZip64) *number = field.number(8);
    }
  }
}

ZipEntry read_entry(ByteReader& directory) {
  ZipEntry entry;
  expect_mark(directory, kEntryMark);
  directory.bytes(4);  // versions
  const uint64_t flags = directory.number(2);
  const uint64_t method = directory.number(2);
  directory.bytes(4);  // time, date
  entry.checksum = static_cast<uint32_t>(directory.number(4));
  entry.stored_size = directory.number(4);
  entry.size = directory.number(4);
  const uint64_t name_size = directory.number(2);
  const uint64_t extra_size = directory.number(2);
  const uint64_t comment_size = directory.number(2);
  directory.bytes(8);  // disk, attributes
  entry.header_offset = directory.number(4);
  entry.name = directory.bytes(name_size);
  apply_zip64(directory.bytes(extra_size), entry);
  directory.bytes(comment_size);

  if ((flags & 1U) != 0) throw FormatError("the archive is encrypted; zip it without a password");
  if (method != 0 && method != 8) {
    throw FormatError(cat("the record '", printable(entry.name), "' uses zip method ", method,
                          "; zip it again with deflate or with no compression"));
  }
  entry.deflated = method == 8;
  if (!entry.deflated && entry.size != entry.stored_size) throw FormatError(kDamaged);
  return entry;
}

}  // namespace

std::vector<ZipEntry> read_zip_directory(const Storage& zip) {
  const Extent extent = find_directory(zip);
  if (extent.size > limits::kTextBytes) throw FormatError(kDamaged);
  const std::string bytes = read_range(zip, extent.offset, extent.size);
  ByteReader directory(bytes, kDamaged);
  std::vector<ZipEntry> entries;
  uint64_t unclaimed = zip.size();
  while (!directory.rest().empty()) {
    if (entries.size() == limits::kRecords) {
      throw FormatError(cat("the archive is past the limit of ", limits::kRecords, " records"));
    }
    entries.push_back(read_entry(directory));
    // Records that overlap would let a small file hold any amount of data.
    if (entries.back().stored_size > unclaimed) throw FormatError(kDamaged);
    unclaimed -= entries.back().stored_size;
  }
  return entries;
}

uint64_t zip_data_offset(const Storage& zip, const ZipEntry& entry) {
  // PyTorch pads the local header to align the data, so its length is not the directory's.
  const std::string bytes = read_range(zip, entry.header_offset, kLocalBytes);
  ByteReader header(bytes, kDamaged);
  expect_mark(header, kLocalMark);
  header.bytes(22);
  const uint64_t name_size = header.number(2);
  const uint64_t offset = entry.header_offset + kLocalBytes + name_size + header.number(2);
  check_range(zip, offset, entry.stored_size);
  return offset;
}

}  // namespace opcast
