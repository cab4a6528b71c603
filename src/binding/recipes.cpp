// Weights that stay in their files, for models that are built without data.
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "binding/calls.h"
#include "formats/archive.h"
#include "formats/safetensors.h"

namespace opcast {
namespace nb = nanobind;

void bind_recipes(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def_prop_ro("dtype", [](const Tensor& self) { return to_string(self.dtype()); })
      .def_prop_ro("shape", &Tensor::shape)
      .def("reshaped", &Tensor::reshaped)
      .def("permuted", &Tensor::permuted)
      .def("sliced", &Tensor::sliced)
      .def("cast",
           [](const Tensor& self, const std::string& name) {
             const std::optional<DType> dtype = dtype_from_name(name);
             if (!dtype) throw UsageError(cat("a weight cannot become ", name));
             return self.cast(*dtype);
           })
      .def_static("concatenated", &Tensor::concatenated)
      .def("read", [](const Tensor& self) {
        nb::bytearray bytes;
        bytes.resize(self.bytes());
        self.read(0, self.numel(), static_cast<std::byte*>(bytes.data()));
        return bytes;
      });
  module.def("read_safetensors", [](const nb::bytes& path) {
    const std::string file = to_std_string(path);
    return read_safetensors(open_file(file), file);
  });
}

}  // namespace opcast
