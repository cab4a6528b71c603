// From an archive's code back to the Python that it was scripted or traced from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/archive.h"
#include "formats/pickle.h"

namespace opcast::script {

struct Place {
  std::string file;
  int64_t line = 0;
  std::string code;

  bool is_inside_torch() const;
};

// The debug record is optional, so one that is missing or unreadable just maps nothing.
class SourceMap {
 public:
  SourceMap(const Archive& archive, const std::string& code_record);
  const Place* find(size_t offset);

 private:
  struct Range {
    const Pickled* source;  // (text, file, first line)
    int64_t start;          // within the text
    std::optional<Place> place;
  };

  std::string text_of(const Pickled& text) const;
  Place resolve(const Range& range) const;

  PickledPtr record_;
  const Pickled* strings_ = nullptr;  // from torch 1.12, texts are indices into this
  std::map<size_t, Range> ranges_;
};

}  // namespace opcast::script
