// Reading the generated tables under data/, which are lines of words.
#pragma once

#include <string_view>
#include <vector>

#include "targets/dtype_set.h"

namespace opcast {

// The pieces between separators, without empty ones.
std::vector<std::string_view> split_text(std::string_view text, char separator);
int table_number(std::string_view word);
// From "float32,float64".
DTypeSet table_dtypes(std::string_view word);

}  // namespace opcast
