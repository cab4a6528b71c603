// What the globals in PyTorch's pickles stand for. This is the whole allow-list.
#pragma once

#include <string>
#include <string_view>

#include "formats/pickle.h"

namespace opcast {

// The value of GLOBAL. Only a dtype is given a meaning.
Pickled pickled_global(std::string name);

// The storage that a persistent id names. It has no data if `folder` is empty.
Pickled pickled_storage(const Pickled& id, const Archive* archive, std::string_view folder);

// What calling `callee` would return. A call that is not on the list gives an inert Object, so the
// reader refuses a file only if the model needs that value.
Pickled pickled_call(const Pickled& callee, const Pickled& arguments);

}  // namespace opcast
