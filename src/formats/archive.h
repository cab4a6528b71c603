// Zip archives, as PyTorch writes them and as other tools rewrite them.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/tensor.h"

namespace opcast {

// The bytes of a file, read on demand. Throws FormatError if it is missing, a folder or unreadable.
StoragePtr open_file(const std::string& path);
StoragePtr own_bytes(std::string bytes);

// Cheap to copy, and safe to use from threads. Every failure is a FormatError.
// Names are relative to the one top folder, if there is one, and never touch the file system.
class Archive {
 public:
  explicit Archive(StoragePtr bytes);

  bool contains(std::string_view name) const;
  // Sorted. Folders, and what macOS adds, are left out.
  std::vector<std::string> names(std::string_view prefix = {}) const;

  // A whole record, checked against its checksum.
  std::string read(std::string_view name) const;
  // A record that is read on demand and outlives the Archive. One name gives one Storage.
  StoragePtr record(std::string_view name) const;
  // The same for elements of `dtype`, swapped if the archive was saved on a big-endian machine.
  StoragePtr elements(std::string_view name, DType dtype) const;
  // The archive that a record holds.
  Archive nested(std::string_view name) const;

  // Finishes the checksum of each record, here or in a nested archive, that was read only in part.
  // Call it after compiling, since folding may have copied a slice of a damaged weight.
  void verify_partial_reads() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace opcast
