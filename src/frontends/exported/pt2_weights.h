// The weights and constants of a .pt2 archive, in any of its containers.
#pragma once

#include <deque>
#include <map>
#include <string>

#include "formats/archive.h"
#include "formats/json.h"
#include "formats/pickle.h"

namespace opcast {

class Pt2Weights {
 public:
  Pt2Weights(Archive archive, const std::string& model);

  // By its PyTorch name. Parameters, buffers and constants share one namespace.
  Tensor find(const std::string& name) const;

 private:
  // One of the two is set.
  struct Source {
    const Pickled* pickled = nullptr;
    Json config;
    std::string folder;  // of the record that `config` names
  };

  void add_saved_dict(const std::string& record);
  void add_config(const std::string& folder, const std::string& name);
  Tensor from_config(const std::string& name, const Source& source) const;

  Archive archive_;
  std::deque<PickledPtr> pickles_;
  std::deque<JsonDocument> configs_;
  std::map<std::string, Source> sources_;
};

}  // namespace opcast
