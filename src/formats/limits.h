// How much a model file may ask of opcast. Each is far above real use; docs/trust.md lists them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace opcast::limits {

inline constexpr uint64_t kRecords = 1'000'000;         // in one archive
inline constexpr uint64_t kTextBytes = 1ULL << 29;      // of a record that is parsed
inline constexpr uint64_t kFreeInflation = 1ULL << 28;  // bytes that any archive may inflate to
inline constexpr uint64_t kInflationRatio = 200;        // past that, relative to the archive's size
inline constexpr size_t kNesting = 200;                 // of a pickle or of JSON
inline constexpr size_t kPickleValues = 4'000'000;
inline constexpr size_t kJsonValues = 40'000'000;
inline constexpr size_t kRank = 64;
inline constexpr int64_t kElements = 1LL << 40;     // of one tensor
inline constexpr uint64_t kExpansion = 1ULL << 28;  // bytes that strides of 0 may add to a weight

}  // namespace opcast::limits
