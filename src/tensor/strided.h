// Views: elements picked from others by an offset and strides.
#pragma once

#include <cstdint>

#include "tensor/elements.h"

namespace opcast {

struct View {
  ElementsPtr source;
  int64_t offset = 0;
  Ints shape;
  Ints strides;  // may be zero or negative
};

Ints row_major_strides(const Ints& shape);

// `elements` seen with `shape`, directly over their own source if they are a view that allows it.
View view_of(const ElementsPtr& elements, const Ints& shape);
ElementsPtr viewed_elements(const View& view);

}  // namespace opcast
