#include "formats/archive.h"

#include <algorithm>
#include <functional>
#include <map>
#include <mutex>
#include <utility>

#include "formats/byte_reader.h"
#include "formats/limits.h"
#include "formats/record.h"
#include "formats/zip_directory.h"
#include "support/error.h"

namespace opcast {
namespace {

bool is_clutter(const ZipEntry& entry) {
  const std::string_view name = entry.name;
  const std::string_view base = name.substr(name.rfind('/') + 1);
  return base.empty() || name.starts_with("__MACOSX/") || base == ".DS_Store" ||
         base == "Thumbs.db" || base == "desktop.ini" || base.starts_with("._");
}

// The length of the folders that all names start with. PyTorch names one after the file as it was
// saved, and zipping the unzipped folder can add another.
size_t common_folder_length(const std::vector<ZipEntry>& entries) {
  if (entries.empty()) return 0;
  std::string_view common = entries.front().name;
  for (const ZipEntry& entry : entries) {
    common = {common.begin(), std::ranges::mismatch(common, entry.name).in1};
  }
  return common.rfind('/') + 1;
}

std::vector<ZipEntry> tidy_names(std::vector<ZipEntry> entries) {
  for (ZipEntry& entry : entries) std::ranges::replace(entry.name, '\\', '/');
  std::erase_if(entries, is_clutter);
  const size_t folder = common_folder_length(entries);
  for (ZipEntry& entry : entries) entry.name.erase(0, folder);
  return entries;
}

}  // namespace

struct Archive::State {
  struct Slot {
    ZipEntry entry;
    std::shared_ptr<const Record> record;
    std::map<size_t, StoragePtr> swapped;  // by width
    bool was_read_whole = false;           // so that its reader has heard of any damage already
  };

  StoragePtr bytes;
  std::shared_ptr<InflatedRecords> inflated = make_inflated_records();
  std::map<std::string, Slot, std::less<>> slots;
  uint64_t inflated_size = 0;
  uint64_t allowance = 0;  // how much more may be inflated, nested archives included
  bool big_endian = false;
  std::mutex mutex;  // guards the slots' storages, `allowance` and `children`
  std::vector<Archive> children;

  State(StoragePtr zip, uint64_t inflation_limit)
      : bytes(std::move(zip)), allowance(inflation_limit) {
    for (const ZipEntry& entry : tidy_names(read_zip_directory(*bytes))) {
      if (entry.deflated) spend(entry.size);
      if (!slots.emplace(entry.name, Slot{entry}).second) {
        throw FormatError(cat("the archive holds two records called '", printable(entry.name),
                              "'; zip it again with only the right one"));
      }
    }
    if (slots.contains("byteorder")) big_endian = text("byteorder").starts_with("big");
  }

  void spend(uint64_t size) {
    if (size > allowance) {
      throw FormatError(cat("the archive inflates past the limit of ", limits::kInflationRatio,
                            " times its size; if you trust it, zip it again with no compression"));
    }
    allowance -= size;
    inflated_size += size;
  }

  Slot& open(std::string_view name) {
    const auto found = slots.find(name);
    if (found == slots.end()) {
      throw FormatError(cat("the archive is incomplete: it has no record '", printable(name), "'"));
    }
    Slot& slot = found->second;
    const std::lock_guard lock(mutex);
    if (!slot.record) slot.record = open_record(bytes, slot.entry, inflated);
    return slot;
  }

  std::string text(std::string_view name) {
    Slot& slot = open(name);
    const Record& record = *slot.record;
    if (record.size() > limits::kTextBytes) {
      throw FormatError(cat("the record '", printable(name), "' is past the limit of ",
                            limits::kTextBytes >> 20U, " MiB"));
    }
    {
      const std::lock_guard lock(mutex);
      slot.was_read_whole = true;
    }
    return read_bytes(record, 0, record.size());
  }
};

Archive::Archive(StoragePtr bytes) {
  const uint64_t limit = std::max(limits::kFreeInflation, bytes->size() * limits::kInflationRatio);
  state_ = std::make_shared<State>(std::move(bytes), limit);
}

bool Archive::contains(std::string_view name) const { return state_->slots.contains(name); }

std::vector<std::string> Archive::names(std::string_view prefix) const {
  std::vector<std::string> names;
  for (auto slot = state_->slots.lower_bound(prefix);
       slot != state_->slots.end() && slot->first.starts_with(prefix); ++slot) {
    names.push_back(slot->first);
  }
  return names;
}

std::string Archive::read(std::string_view name) const { return state_->text(name); }

StoragePtr Archive::record(std::string_view name) const { return state_->open(name).record; }

StoragePtr Archive::elements(std::string_view name, DType dtype) const {
  State::Slot& slot = state_->open(name);
  if (!state_->big_endian) return slot.record;
  const size_t width = byte_size(dtype) / (is_complex(dtype) ? 2 : 1);
  const std::lock_guard lock(state_->mutex);
  StoragePtr& swapped = slot.swapped[width];
  if (!swapped) swapped = byte_swapped(slot.record, width);
  return swapped;
}

Archive Archive::nested(std::string_view name) const {
  StoragePtr bytes = record(name);
  const std::lock_guard lock(state_->mutex);
  Archive child = *this;
  child.state_ = std::make_shared<State>(std::move(bytes), state_->allowance);
  state_->spend(child.state_->inflated_size);
  state_->children.push_back(child);
  return child;
}

void Archive::verify_partial_reads() const {
  const std::lock_guard lock(state_->mutex);
  const auto holds_child = [&](const Record* record) {
    return std::ranges::any_of(state_->children, [&](const Archive& child) {
      return child.state_->bytes.get() == record;
    });
  };
  for (const auto& [name, slot] : state_->slots) {
    // A nested archive has checksums of its own, which spare reading all of it twice.
    if (slot.record && !slot.was_read_whole && !holds_child(slot.record.get()))
      slot.record->verify_if_read();
  }
  for (const Archive& child : state_->children) child.verify_partial_reads();
}

}  // namespace opcast
