// Output folders that appear whole or not at all.
#pragma once

#include <functional>
#include <string>

namespace opcast {

// Calls `fill` with an empty folder, and then puts that in the place of `folder` in one step. If
// `folder` exists, `check_replaceable` is called with it before both, and throws to keep it.
// Throws WriteError.
void replace_folder(const std::string& folder,
                    const std::function<void(const std::string&)>& check_replaceable,
                    const std::function<void(const std::string&)>& fill);

}  // namespace opcast
