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

  // Many ranges lie in one source, which is read once for all of them.
  struct Source {
    std::string text, file;
    std::optional<Place> traced;
    std::vector<size_t> line_starts;
  };

  std::string text_of(const Pickled& text);
  const Source& source_of(const Pickled& source);
  Place resolve(const Range& range);

  PickledPtr record_;
  const Pickled* strings_ = nullptr;  // from torch 1.12, texts are indices into this
  std::map<size_t, Range> ranges_;
  std::map<const Pickled*, Source> sources_;
  size_t bytes_read_ = 0;
};

}  // namespace opcast::script
