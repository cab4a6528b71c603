// Calling the core from Python: options in, and the GIL released.
#pragma once

#include <nanobind/nanobind.h>

#include <string>

#include "binding/model.h"
#include "driver/compile.h"
#include "support/interrupt.h"

namespace opcast {

// Lets other threads run, and Ctrl-C stop the work.
template <typename Work>
auto without_gil(const Work& work) {
  const nanobind::gil_scoped_release release;
  const InterruptScope scope([] {
    const nanobind::gil_scoped_acquire gil;
    return PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
  });
  return work();
}

// From a dataclass of opcast/_options.py.
template <typename T>
void read_field(nanobind::handle record, const char* name, T& field) {
  const nanobind::object value = record.attr(name);
  if (!nanobind::try_cast(value, field)) {
    throw UsageError(cat("`", name, "` cannot be ", nanobind::repr(value).c_str()));
  }
}

inline std::string to_std_string(const nanobind::bytes& bytes) {
  return {bytes.c_str(), bytes.size()};
}

CompileOptions compile_options(nanobind::handle record);
// The model, with what Python noted while capturing it.
FrontEnd with_notes(const PythonModel& model, const nanobind::list& capture_notes);

void bind_folders(nanobind::module_& module);
void bind_partition(nanobind::module_& module);
void bind_recipes(nanobind::module_& module);

}  // namespace opcast
