// The records of a zip file as Storage, checked against their checksums as they are read.
#pragma once

#include <memory>

#include "formats/zip_directory.h"
#include "tensor/tensor.h"

namespace opcast {

// A deflated record has no random access, so the most recently used ones are kept whole.
class InflatedRecords;
std::shared_ptr<InflatedRecords> make_inflated_records();

class Record : public Storage {
 public:
  // Like `verify`, but leaves a record that was never read alone.
  virtual void verify_if_read() const {}
};

std::shared_ptr<const Record> open_record(StoragePtr zip, const ZipEntry& entry,
                                          std::shared_ptr<InflatedRecords> inflated);

// `bytes` with each group of `width` reversed.
StoragePtr byte_swapped(StoragePtr bytes, size_t width);

}  // namespace opcast
