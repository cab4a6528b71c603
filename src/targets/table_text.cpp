#include "targets/table_text.h"

#include <algorithm>
#include <charconv>

#include "support/error.h"

namespace opcast {

std::vector<std::string_view> split_text(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    if (end > 0) pieces.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return pieces;
}

int table_number(std::string_view word) {
  int number = 0;
  const auto result = std::from_chars(word.data(), word.data() + word.size(), number);
  check_invariant(result.ec == std::errc(), "a table holds a bad number");
  return number;
}

DTypeSet table_dtypes(std::string_view word) {
  DTypeSet dtypes;
  for (const std::string_view name : split_text(word, ',')) {
    const std::optional<DType> dtype = dtype_from_name(name);
    if (!dtype) throw InternalError(cat("a table names the unknown dtype ", name));
    dtypes.add(*dtype);
  }
  return dtypes;
}

}  // namespace opcast
