#include "targets/dtype_set.h"

#include <vector>

#include "support/text.h"

namespace opcast {

std::string to_string(DTypeSet dtypes) {
  std::vector<std::string> names;
  for (int index = 0; index < kDTypeCount; ++index) {
    const auto dtype = static_cast<DType>(index);
    if (dtypes.has(dtype)) names.push_back(to_string(dtype));
  }
  return join(names, ", ");
}

}  // namespace opcast
