#include "write/stored_weights.h"

#include <algorithm>
#include <cstdint>
#include <functional>

#include "support/interrupt.h"
#include "tensor/elements.h"

namespace opcast {
namespace {

constexpr uint64_t kBytesWorthComparing = 1 << 16;

std::string bytes_at(const Tensor& tensor, int64_t first, int64_t count) {
  std::string bytes(static_cast<size_t>(count) * byte_size(tensor.dtype()), '\0');
  tensor.read(first, count, reinterpret_cast<std::byte*>(bytes.data()));
  return bytes;
}

// Weights that differ at all nearly always differ at once.
size_t opening_hash(const Tensor& tensor) {
  return mix_hash(std::hash<std::string>()(bytes_at(tensor, 0, 8)), tensor.bytes());
}

bool same_type(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape();
}

bool same_contents(const Tensor& a, const Tensor& b) {
  // Each piece of a transpose would read the whole storage.
  if (is_transposed(a) && is_transposed(b)) {
    return same_contents(a.permuted({1, 0}), b.permuted({1, 0}));
  }
  const bool is_scattered = a.elements().is_scattered() || b.elements().is_scattered();
  const int64_t longest_read = is_scattered ? 1 << 21 : 1 << 15;
  int64_t count = 64;
  for (int64_t first = 0; first < a.numel(); first += count) {
    poll_interrupt();
    count = std::min({count * 8, longest_read, a.numel() - first});
    if (bytes_at(a, first, count) != bytes_at(b, first, count)) return false;
  }
  return true;
}

}  // namespace

void StoredWeights::add(const Tensor& tensor, const std::string& name) {
  // Keeps the search short among sparse weights, which all open with zeros.
  constexpr size_t kMostAlike = 8;
  by_recipe_.emplace(tensor.elements().recipe_hash(), std::pair(tensor, name));
  if (tensor.bytes() < kBytesWorthComparing) return;
  const size_t hash = opening_hash(tensor);
  if (by_opening_.count(hash) < kMostAlike) by_opening_.emplace(hash, std::pair(tensor, name));
}

const std::string* StoredWeights::find_recipe(const Tensor& tensor) const {
  for (auto [at, end] = by_recipe_.equal_range(tensor.elements().recipe_hash()); at != end; ++at) {
    const auto& [stored, name] = at->second;
    if (same_type(stored, tensor) && stored.elements().same_recipe(tensor.elements())) return &name;
  }
  return nullptr;
}

const std::string* StoredWeights::find(const Tensor& tensor) const {
  if (tensor.numel() == 0) return nullptr;
  if (const std::string* name = find_recipe(tensor)) return name;
  if (tensor.bytes() < kBytesWorthComparing) return nullptr;
  for (auto [at, end] = by_opening_.equal_range(opening_hash(tensor)); at != end; ++at) {
    const auto& [stored, name] = at->second;
    if (!same_type(stored, tensor) || !same_contents(stored, tensor)) continue;
    tensor.elements().verify();
    return &name;
  }
  return nullptr;
}

}  // namespace opcast
