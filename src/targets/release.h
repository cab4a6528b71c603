// A release of a toolchain, as in "onnxruntime@1.18".
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace opcast {

struct Release {
  int major = 0, minor = 0;

  // Later than any other.
  static Release newest() { return {INT32_MAX, 0}; }
  // From "10", "10.15" or "10.15.1.29". Patches are taken to change nothing.
  static std::optional<Release> parse(std::string_view text);

  friend auto operator<=>(const Release&, const Release&) = default;
};

std::string to_string(Release release);

}  // namespace opcast
