// Finds the weights that a file holds already, so that each is stored once.
#pragma once

#include <cstddef>
#include <string>
#include <unordered_map>
#include <utility>

#include "tensor/tensor.h"

namespace opcast {

class StoredWeights {
 public:
  void add(const Tensor& tensor, const std::string& name);

  // The name of a tensor that is read from the same place in the same way, or null.
  const std::string* find_recipe(const Tensor& tensor) const;
  // The same, or else of a large one with equal contents. A small one is not worth its lost name.
  const std::string* find(const Tensor& tensor) const;

 private:
  using Entries = std::unordered_multimap<size_t, std::pair<Tensor, std::string>>;
  Entries by_recipe_;
  Entries by_opening_;
};

}  // namespace opcast
