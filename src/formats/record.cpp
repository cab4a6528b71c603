#include "formats/record.h"

#include <libdeflate.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <list>
#include <mutex>
#include <new>
#include <string>
#include <utility>

#include "formats/byte_reader.h"
#include "support/error.h"
#include "support/interrupt.h"

namespace opcast {

class InflatedRecords {
 public:
  using Bytes = std::shared_ptr<const std::string>;

  // Holds on to `bytes` as the most recently used, and lets go of the oldest.
  void keep(const Bytes& bytes) {
    const std::lock_guard lock(mutex_);
    if (bytes->size() < kAlwaysKeptBelow) {
      if (bytes.use_count() == 1) small_.push_back(bytes);
      return;
    }
    recent_.remove(bytes);
    recent_.push_front(bytes);
    uint64_t total = 0;
    for (const Bytes& kept : recent_) total += kept->size();
    while (total > kBudget && recent_.size() > kAtLeast) {
      total -= recent_.back()->size();
      recent_.pop_back();
    }
  }

 private:
  static constexpr uint64_t kAlwaysKeptBelow = 1U << 16U;
  static constexpr uint64_t kBudget = 1U << 27U;
  static constexpr size_t kAtLeast = 4;  // a concatenation reads its parts in turn

  std::mutex mutex_;
  std::list<Bytes> small_;
  std::list<Bytes> recent_;
};

namespace {

constexpr uint64_t kChunk = 1U << 20U;

[[noreturn]] void report_damage(const ZipEntry& entry, const char* sign) {
  throw FormatError(cat("the record '", printable(entry.name), "' is damaged: ", sign,
                        ". Copy or download the file again"));
}

// torch.save can be told to write every checksum as 0.
bool has_checksum(const ZipEntry& entry) { return entry.checksum != 0; }

void compare_checksum(const ZipEntry& entry, uint32_t actual) {
  if (has_checksum(entry) && actual != entry.checksum)
    report_damage(entry, "its checksum is wrong");
}

void check_within(uint64_t size, uint64_t offset, uint64_t count) {
  check_invariant(offset <= size && count <= size - offset, "a read past the end of a record");
}

class StoredRecord final : public Record {
 public:
  StoredRecord(StoragePtr zip, ZipEntry entry)
      : zip_(std::move(zip)), entry_(std::move(entry)), start_(zip_data_offset(*zip_, entry_)) {}

  uint64_t size() const override { return entry_.size; }

  void read(uint64_t offset, std::span<std::byte> into) const override {
    check_within(size(), offset, into.size());
    zip_->read(start_ + offset, into);
    was_read_ = true;
    if (!has_checksum(entry_)) return;
    const std::lock_guard lock(mutex_);
    if (offset <= summed_ && summed_ < offset + into.size()) sum(into.subspan(summed_ - offset));
    if (summed_ == size()) compare_checksum(entry_, checksum_);
  }

  void verify() const override {
    if (!has_checksum(entry_)) return;
    const std::lock_guard lock(mutex_);
    while (summed_ < size()) {
      poll_interrupt();
      const std::string bytes =
          read_bytes(*zip_, start_ + summed_, std::min(kChunk, size() - summed_));
      sum(std::as_bytes(std::span(bytes)));
    }
    compare_checksum(entry_, checksum_);
  }

  void verify_if_read() const override {
    if (was_read_) verify();
  }

 private:
  void sum(std::span<const std::byte> next) const {
    checksum_ = libdeflate_crc32(checksum_, next.data(), next.size());
    summed_ += next.size();
  }

  StoragePtr zip_;
  ZipEntry entry_;
  uint64_t start_;
  mutable std::atomic<bool> was_read_ = false;
  mutable std::mutex mutex_;
  mutable uint64_t summed_ = 0;  // `checksum_` covers the bytes before this
  mutable uint32_t checksum_ = 0;
};

class DeflatedRecord final : public Record {
 public:
  DeflatedRecord(StoragePtr zip, ZipEntry entry, std::shared_ptr<InflatedRecords> inflated)
      : zip_(std::move(zip)), entry_(std::move(entry)), inflated_(std::move(inflated)) {}

  uint64_t size() const override { return entry_.size; }

  void read(uint64_t offset, std::span<std::byte> into) const override {
    check_within(size(), offset, into.size());
    if (!into.empty()) std::memcpy(into.data(), whole()->data() + offset, into.size());
  }

  void verify() const override {
    if (!verified_) whole();
  }

 private:
  InflatedRecords::Bytes whole() const {
    const std::lock_guard lock(mutex_);
    InflatedRecords::Bytes bytes = bytes_.lock();
    if (!bytes) bytes_ = bytes = std::make_shared<const std::string>(inflate());
    inflated_->keep(bytes);
    return bytes;
  }

  std::string inflate() const {
    const std::string packed =
        read_bytes(*zip_, zip_data_offset(*zip_, entry_), entry_.stored_size);
    std::string bytes(size(), '\0');
    const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)>
        decompressor(libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
    if (!decompressor) throw std::bad_alloc();
    if (libdeflate_deflate_decompress(decompressor.get(), packed.data(), packed.size(),
                                      bytes.data(), bytes.size(), nullptr) != LIBDEFLATE_SUCCESS) {
      report_damage(entry_, "it does not inflate");
    }
    compare_checksum(entry_, libdeflate_crc32(0, bytes.data(), bytes.size()));
    verified_ = true;
    return bytes;
  }

  StoragePtr zip_;
  ZipEntry entry_;
  std::shared_ptr<InflatedRecords> inflated_;
  mutable std::atomic<bool> verified_ = false;
  mutable std::mutex mutex_;
  mutable std::weak_ptr<const std::string> bytes_;
};

class SwappedBytes final : public Storage {
 public:
  SwappedBytes(StoragePtr bytes, size_t width) : bytes_(std::move(bytes)), width_(width) {}

  uint64_t size() const override { return bytes_->size() / width_ * width_; }
  void verify() const override { bytes_->verify(); }

  void read(uint64_t offset, std::span<std::byte> into) const override {
    if (into.empty()) return;
    const uint64_t skip = offset % width_;
    const uint64_t count = (skip + into.size() + width_ - 1) / width_ * width_;
    std::string groups = read_bytes(*bytes_, offset - skip, count);
    for (uint64_t at = 0; at < count; at += width_) {
      std::reverse(groups.data() + at, groups.data() + at + width_);
    }
    std::memcpy(into.data(), groups.data() + skip, into.size());
  }

 private:
  StoragePtr bytes_;
  size_t width_;
};

}  // namespace

std::shared_ptr<InflatedRecords> make_inflated_records() {
  return std::make_shared<InflatedRecords>();
}

std::shared_ptr<const Record> open_record(StoragePtr zip, const ZipEntry& entry,
                                          std::shared_ptr<InflatedRecords> inflated) {
  if (!entry.deflated) return std::make_shared<StoredRecord>(std::move(zip), entry);
  return std::make_shared<DeflatedRecord>(std::move(zip), entry, std::move(inflated));
}

StoragePtr byte_swapped(StoragePtr bytes, size_t width) {
  return std::make_shared<SwappedBytes>(std::move(bytes), width);
}

}  // namespace opcast
