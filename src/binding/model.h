// What the parts of the Python module share.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <string>
#include <unordered_map>

#include "aten/exported_program.h"
#include "driver/front_end.h"
#include "tensor/tensor.h"

namespace opcast {

// `_native.Model`. The front end runs without the GIL.
struct PythonModel {
  FrontEnd front_end;
};

// Takes torch.Tensors by pointer. Those that share a storage in PyTorch share one here. One on
// another device is copied to the host a piece at a time, as it is read.
class WeightBorrower {
 public:
  Tensor borrow(nanobind::handle tensor);

 private:
  std::unordered_map<uintptr_t, StoragePtr> storages_;
};

// Between the core's diagnostics and the classes of opcast/_errors.py.
Origin origin_from_python(nanobind::handle origin);
nanobind::object to_python(const Note& note);
Note note_from_python(nanobind::handle note);
void translate_errors();

// Refuses a dtype that ONNX lacks.
DType read_dtype(const std::string& name);
ExportedValue::Kind read_value_kind(nanobind::handle name);

void bind_recording(nanobind::module_& module);
void bind_fx_program(nanobind::module_& module);
void bind_script_model(nanobind::module_& module);

}  // namespace opcast
