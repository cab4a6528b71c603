// Moves weights to their places in a file, in bounded memory.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "tensor/tensor.h"

namespace opcast {

struct PlacedTensor {
  uint64_t offset = 0;
  Tensor tensor;
};

// Called from two threads at once, for ranges that do not overlap.
using ByteSink = std::function<void(uint64_t offset, std::string_view bytes)>;
using Progress = std::function<void(uint64_t done, uint64_t total)>;

// Also verifies each tensor's storage. `progress` may be empty, and runs on the caller's thread.
void stream_tensors(const std::vector<PlacedTensor>& tensors, const ByteSink& sink,
                    const Progress& progress);

}  // namespace opcast
