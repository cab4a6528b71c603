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
  // Whether the weight is of a tensor subclass, and one of the plain tensors that it wraps.
  bool is_wrapper(const std::string& name) const;
  Tensor find_inner(const std::string& name, const std::string& attribute) const;

 private:
  // One of the two is set.
  struct Source {
    const Pickled* pickled = nullptr;
    Json config;
    std::string folder;  // of the record that `config` names
  };

  void add_saved_dict(const std::string& record);
  void add_config(const std::string& folder, const std::string& name);
  // Null for a weight whose record holds only its elements.
  const Pickled* pickled(const std::string& name) const;
  Tensor from_config(const std::string& name, const Source& source) const;

  Archive archive_;
  std::deque<PickledPtr> pickles_;
  std::deque<JsonDocument> configs_;
  std::map<std::string, Source> sources_;
  mutable std::map<std::string, PickledPtr> loaded_;  // by record
};

}  // namespace opcast
