// Reads what `opcast probe` measured: a table under data/kernels, or a profile's key `probed`.
#pragma once

#include <string>
#include <string_view>

#include "targets/release.h"
#include "targets/target.h"

namespace opcast {

// `target`, held to the table as it stands for `release`. Throws FormatError, naming the line of
// `source`, in which the table starts on `first_line`.
Target with_probed_table(const Target& target, std::string_view table, Release release,
                         const std::string& source, size_t first_line = 1);

}  // namespace opcast
