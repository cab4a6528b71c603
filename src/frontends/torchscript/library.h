// The code of an archive, parsed as it is needed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "formats/archive.h"
#include "frontends/torchscript/source_map.h"
#include "frontends/torchscript/syntax.h"

namespace opcast::script {

class Library {
 public:
  explicit Library(Archive archive) : archive_(std::move(archive)) {}

  // By qualified name; null if there is none.
  const Class* find_class(const std::string& name);
  const Function* find_function(const std::string& name);

  // The line of Python that the code at `offset` was made from, if the archive recorded it.
  const Place* original_place(const SourceFile& file, size_t offset);

 private:
  const SourceFile* file_of(const std::string& name);

  Archive archive_;
  std::map<std::string, std::unique_ptr<SourceFile>> files_;
  std::map<const SourceFile*, SourceMap> source_maps_;
};

// "a.b.C" for "__torch__.a.b.___torch_mangle_3.C".
std::string python_name(const std::string& qualified);

}  // namespace opcast::script
