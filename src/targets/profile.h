// Reads a target's profile, built in or a user's. docs/targets.md describes the format.
#pragma once

#include <string>
#include <string_view>

#include "targets/target.h"

namespace opcast {

// `source` names the text in messages. Throws FormatError, naming the line.
Target parse_profile(std::string_view text, const std::string& source);

}  // namespace opcast
