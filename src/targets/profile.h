// Reads a target's profile, built in or a user's. docs/targets.md describes the format.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "targets/release.h"
#include "targets/target.h"

namespace opcast {

// `source` names the text in messages. Throws FormatError, naming the line, and UsageError
// for a release that the profile does not describe.
Target parse_profile(std::string_view text, const std::string& source,
                     std::optional<Release> release = std::nullopt);

}  // namespace opcast
