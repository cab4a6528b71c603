// Live tensors as weights, without linking PyTorch or copying them.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <memory>
#include <string>
#include <utility>

#include "binding/model.h"

namespace opcast {
namespace nb = nanobind;
namespace {

// The last owner may be a thread without the GIL, or may outlive the interpreter.
std::shared_ptr<PyObject> keep_alive(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* held) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire gil;
            Py_DECREF(held);
          }};
}

const void* address_of(nb::handle tensor_or_storage) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): PyTorch gives addresses as integers
  return reinterpret_cast<const void*>(nb::cast<uintptr_t>(tensor_or_storage.attr("data_ptr")()));
}

class DeviceStorage : public Storage {
 public:
  DeviceStorage(nb::handle storage, uint64_t size) : storage_(keep_alive(storage)), size_(size) {}

  uint64_t size() const override { return size_; }

  void read(uint64_t offset, std::span<std::byte> into) const override {
    if (into.empty()) return;
    const nb::gil_scoped_acquire gil;
    const nb::slice range(offset, offset + into.size());
    const nb::object piece = nb::handle(storage_.get())[range].attr("cpu")();
    std::memcpy(into.data(), address_of(piece), into.size());
  }

 private:
  std::shared_ptr<PyObject> storage_;
  uint64_t size_;
};

StoragePtr borrow_storage(nb::handle tensor) {
  const nb::object storage = tensor.attr("untyped_storage")();
  const auto size = nb::cast<uint64_t>(storage.attr("nbytes")());
  if (!nb::cast<bool>(tensor.attr("is_cpu"))) return std::make_shared<DeviceStorage>(storage, size);
  return borrow_memory(address_of(storage), size, keep_alive(storage));
}

}  // namespace

Tensor WeightBorrower::borrow(nb::handle tensor) {
  // A weight without data may say where in a file it is.
  const nb::object recipe = nb::getattr(tensor, "_opcast_recipe", nb::none());
  if (!recipe.is_none()) return nb::cast<Tensor>(recipe);
  // These two are flags on a view, which the bytes do not show.
  if (nb::cast<bool>(tensor.attr("is_conj")()) || nb::cast<bool>(tensor.attr("is_neg")())) {
    return borrow(tensor.attr("resolve_conj")().attr("resolve_neg")());
  }
  const auto name = nb::cast<std::string>(tensor.attr("dtype").attr("__str__")());
  const std::optional<DType> dtype = dtype_from_name(name.substr(name.find('.') + 1));
  if (!dtype) {
    throw UnsupportedError(
        {{.reason = cat("a weight has the dtype ", name, ", which opcast does not support"),
          .advice = "convert it to another dtype"}});
  }
  const auto identity = nb::cast<uintptr_t>(tensor.attr("untyped_storage")().attr("_cdata"));
  StoragePtr& storage = storages_[identity];
  if (!storage) storage = borrow_storage(tensor);
  return Tensor::view(*dtype, nb::cast<Ints>(tensor.attr("shape")), storage,
                      nb::cast<int64_t>(tensor.attr("storage_offset")()),
                      nb::cast<Ints>(tensor.attr("stride")()));
}

}  // namespace opcast
