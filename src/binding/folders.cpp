// Output folders that Python fills.
#include <string>

#include "binding/calls.h"
#include "partition/partition.h"
#include "write/replace_folder.h"

namespace opcast {
namespace nb = nanobind;
namespace {

auto with_path_as_bytes(const nb::callable& function) {
  return [&function](const std::string& path) { function(nb::bytes(path.data(), path.size())); };
}

}  // namespace

void bind_folders(nb::module_& module) {
  module.def("replace_bundle", [](const nb::bytes& path, const nb::callable& fill) {
    replace_bundle(to_std_string(path), with_path_as_bytes(fill));
  });
  module.def("replace_folder", [](const nb::bytes& path, const nb::callable& check,
                                  const nb::callable& fill) {
    replace_folder(to_std_string(path), with_path_as_bytes(check), with_path_as_bytes(fill));
  });
}

}  // namespace opcast
