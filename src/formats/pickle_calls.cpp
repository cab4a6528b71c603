#include "formats/pickle_calls.h"

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <utility>

#include "formats/limits.h"
#include "formats/tensor_checks.h"
#include "support/error.h"

namespace opcast {
namespace {

using Kind = Pickled::Kind;

[[noreturn]] void malformed(std::string_view what) {
  throw FormatError(cat("a pickle holds a malformed ", what));
}

// The items of a tuple, as the arguments of `what`.
class Arguments {
 public:
  Arguments(const Pickled& tuple, std::string_view what) : tuple_(tuple), what_(what) {
    if (tuple.kind != Kind::Tuple && tuple.kind != Kind::List) malformed(what);
  }

  size_t size() const { return tuple_.items.size(); }
  const Pickled& at(size_t index) const {
    if (index >= size()) malformed(what_);
    return *tuple_.items[index];
  }
  const Pickled& at(size_t index, Kind kind) const {
    if (at(index).kind != kind) malformed(what_);
    return at(index);
  }
  int64_t integer(size_t index) const { return at(index, Kind::Int).integer; }
  double real(size_t index) const {
    return at(index).kind == Kind::Int ? static_cast<double>(integer(index))
                                       : at(index, Kind::Float).real;
  }
  Arguments tuple(size_t index) const { return {at(index), what_}; }
  Ints sizes(size_t index) const {
    const Arguments items = tuple(index);
    check_rank(items.size());
    Ints values;
    for (size_t i = 0; i < items.size(); ++i) values.push_back(items.integer(i));
    return values;
  }

 private:
  const Pickled& tuple_;
  std::string_view what_;
};

std::optional<DType> storage_dtype(std::string_view name) {
  static constexpr std::array<std::pair<std::string_view, DType>, 16> kClasses{{
      {"FloatStorage", DType::F32},
      {"DoubleStorage", DType::F64},
      {"HalfStorage", DType::F16},
      {"BFloat16Storage", DType::BF16},
      {"LongStorage", DType::I64},
      {"IntStorage", DType::I32},
      {"ShortStorage", DType::I16},
      {"CharStorage", DType::I8},
      {"ByteStorage", DType::U8},
      {"BoolStorage", DType::Bool},
      {"ComplexFloatStorage", DType::C64},
      {"ComplexDoubleStorage", DType::C128},
      {"QInt8Storage", DType::QInt8},
      {"QUInt8Storage", DType::QUInt8},
      {"QInt32Storage", DType::QInt32},
      {"UntypedStorage", DType::U8},
  }};
  const std::string_view base = name.substr(name.rfind('.') + 1);
  for (const auto& [known, dtype] : kClasses) {
    if (name.starts_with("torch.") && base == known) return dtype;
  }
  return std::nullopt;
}

Pickled of_tensor(PickledTensor tensor, Kind kind = Kind::Tensor) {
  return {.kind = kind, .tensor = std::make_shared<const PickledTensor>(std::move(tensor))};
}

PickledTensor rebuild_tensor(const Arguments& arguments) {
  PickledTensor tensor = *arguments.at(0, Kind::Storage).tensor;
  tensor.offset = arguments.integer(1);
  tensor.shape = arguments.sizes(2);
  tensor.strides = arguments.sizes(3);
  check_layout(tensor.shape, tensor.strides);
  return tensor;
}

// The flags of a lazy conjugate or negative view change what the stored numbers mean.
bool has_lazy_flags(const Arguments& arguments, size_t index) {
  return index < arguments.size() && !arguments.at(index).items.empty();
}

// Torch 1.6 wrote the per-channel parameters as lists, and later versions as tensors.
Floats per_channel(const Arguments& scheme, size_t index, int64_t channels) {
  Floats values;
  if (scheme.at(index).kind == Kind::Tensor) {
    const Tensor tensor = scheme.at(index).tensor->values();
    const uint64_t stored = scheme.at(index).tensor->storage->size();
    if (tensor.numel() != channels || tensor.bytes() > stored || is_complex(tensor.dtype())) {
      malformed("quantized tensor");
    }
    values = tensor.floats();
  } else {
    const Arguments items = scheme.tuple(index);
    for (size_t i = 0; i < items.size(); ++i) values.push_back(items.real(i));
  }
  if (std::ssize(values) != channels) malformed("quantized tensor");
  return values;
}

PickledTensor rebuild_quantized(const Arguments& arguments) {
  PickledTensor tensor = rebuild_tensor(arguments);
  if (!is_quantized(tensor.dtype)) malformed("quantized tensor");
  const Arguments scheme = arguments.tuple(4);
  Quantization& quantization = tensor.quantization;
  if (scheme.at(0, Kind::Global).text.starts_with("torch.per_tensor_")) {
    quantization = {.scales = {scheme.real(1)}, .zero_points = {scheme.integer(2)}};
    return tensor;
  }
  quantization.axis = scheme.integer(3);
  if (quantization.axis < 0 || quantization.axis >= std::ssize(tensor.shape)) {
    malformed("quantized tensor");
  }
  if (!tensor.storage) return tensor;
  const int64_t channels = tensor.shape[static_cast<size_t>(quantization.axis)];
  quantization.scales = per_channel(scheme, 1, channels);
  for (const double point : per_channel(scheme, 2, channels)) {
    const bool fits = point >= INT32_MIN && point <= INT32_MAX;
    if (!fits || point != static_cast<double>(static_cast<int64_t>(point))) {
      throw FormatError("a quantized weight has a zero point that is not an integer");
    }
    quantization.zero_points.push_back(static_cast<int64_t>(point));
  }
  return tensor;
}

std::optional<Pickled> call_rebuild(std::string_view name, const Arguments& arguments) {
  if (name == "tensor" || name == "tensor_v2") {
    if (has_lazy_flags(arguments, 6)) return std::nullopt;
    return of_tensor(rebuild_tensor(arguments));
  }
  if (name == "tensor_v3") {
    if (arguments.at(6).kind != Kind::DType || has_lazy_flags(arguments, 7)) return std::nullopt;
    PickledTensor tensor = rebuild_tensor(arguments);
    tensor.dtype = arguments.at(6).dtype;
    return of_tensor(std::move(tensor));
  }
  if (name == "meta_tensor_no_storage") {
    PickledTensor tensor{.dtype = arguments.at(0, Kind::DType).dtype,
                         .shape = arguments.sizes(1),
                         .strides = arguments.sizes(2)};
    check_layout(tensor.shape, tensor.strides);
    return of_tensor(std::move(tensor));
  }
  if (name == "qtensor") return of_tensor(rebuild_quantized(arguments));
  if (name == "parameter" || name == "parameter_with_state" ||
      name == "device_tensor_from_cpu_tensor") {
    return arguments.at(0);
  }
  return std::nullopt;
}

Pickled tagged(const Pickled& container, std::string tag) {
  Pickled copy = container;
  if (copy.kind == Kind::List || copy.kind == Kind::Dict) copy.text = std::move(tag);
  return copy;
}

std::optional<Pickled> call_jit_helper(std::string_view name, const Arguments& arguments) {
  if (name == "restore_type_tag")
    return tagged(arguments.at(0), arguments.at(1, Kind::String).text);
  if (name == "build_intlist") return tagged(arguments.at(0, Kind::List), "List[int]");
  if (name == "build_doublelist") return tagged(arguments.at(0, Kind::List), "List[float]");
  if (name == "build_boollist") return tagged(arguments.at(0, Kind::List), "List[bool]");
  if (name == "build_tensorlist") return tagged(arguments.at(0, Kind::List), "List[Tensor]");
  return std::nullopt;
}

std::optional<Pickled> call_known(std::string_view name, const Arguments& arguments) {
  constexpr std::string_view kRebuild = "torch._utils._rebuild_";
  constexpr std::string_view kJit = "torch.jit._pickle.";
  if (name.starts_with(kRebuild)) return call_rebuild(name.substr(kRebuild.size()), arguments);
  if (name.starts_with(kJit)) return call_jit_helper(name.substr(kJit.size()), arguments);
  if (name == "torch._tensor._rebuild_from_type_v2") {
    // A tensor with Python attributes. A subclass could give its numbers any meaning.
    const std::string& rebuild = arguments.at(0, Kind::Global).text;
    if (arguments.at(1).text != "torch.Tensor" || !rebuild.starts_with(kRebuild)) {
      return Pickled{.kind = Kind::Object,
                     .text = arguments.at(1).text,
                     .state = arguments.size() > 3 ? &arguments.at(3) : nullptr};
    }
    return call_rebuild(std::string_view(rebuild).substr(kRebuild.size()), arguments.tuple(2));
  }
  if (name == "collections.OrderedDict" && arguments.size() == 0)
    return Pickled{.kind = Kind::Dict};
  if (name == "torch.Size") return arguments.at(0, Kind::Tuple);
  if (name == "torch.device") {
    return Pickled{.kind = Kind::Device, .text = arguments.at(0, Kind::String).text};
  }
  if (name == "builtins.complex" || name == "__builtin__.complex") {
    return Pickled{
        .kind = Kind::Complex, .real = arguments.real(0), .imaginary = arguments.real(1)};
  }
  return std::nullopt;
}

}  // namespace

Pickled pickled_global(std::string name) {
  constexpr std::string_view kTorch = "torch.";
  if (name.starts_with(kTorch)) {
    if (const auto dtype = dtype_from_name(std::string_view(name).substr(kTorch.size()))) {
      return {.kind = Kind::DType, .dtype = *dtype};
    }
  }
  return {.kind = Kind::Global, .text = std::move(name)};
}

Pickled pickled_storage(const Pickled& id, const Archive* archive, std::string_view folder) {
  const Arguments fields(id, "storage");
  const std::string& type = fields.at(1, Kind::Global).text;
  const std::optional<DType> dtype = storage_dtype(type);
  if (!dtype) {
    throw FormatError(cat("a weight is stored as ", printable(type), ", which opcast cannot read"));
  }
  PickledTensor tensor{.dtype = *dtype};
  if (!folder.empty() && fields.at(3).text != "meta") {
    tensor.storage = archive->elements(cat(folder, fields.at(2, Kind::String).text), *dtype);
  }
  return of_tensor(std::move(tensor), Kind::Storage);
}

Pickled pickled_call(const Pickled& callee, const Pickled& arguments) {
  // TorchScript writes a member of an enum as its class applied to its bare value.
  if (callee.kind == Kind::Global && callee.text.starts_with("__torch__.") &&
      arguments.kind <= Kind::String) {
    return {.kind = Kind::Object, .text = callee.text, .items = {&arguments}};
  }
  if (callee.kind != Kind::Global || arguments.kind != Kind::Tuple) malformed("call");
  const std::string what = cat("call of ", printable(callee.text));
  std::optional<Pickled> result = call_known(callee.text, Arguments(arguments, what));
  if (result) return std::move(*result);
  return {.kind = Kind::Object, .text = callee.text, .items = arguments.items};
}

Tensor PickledTensor::values() const {
  const bool is_empty = std::ranges::count(shape, 0) != 0;
  if (!storage || (storage->size() == 0 && !is_empty)) {
    throw FormatError(
        "a tensor has no data, as when it is on the meta device. Load the weights, "
        "then save the model again");
  }
  const DType stored = dtype == DType::QInt8    ? DType::I8
                       : dtype == DType::QUInt8 ? DType::U8
                       : dtype == DType::QInt32 ? DType::I32
                                                : dtype;
  Tensor tensor = Tensor::view(stored, shape, storage, offset, strides);
  if (tensor.bytes() > storage->size() + limits::kExpansion) {
    throw FormatError(cat("a tensor of shape ", shape,
                          " repeats its stored elements past the limit of ",
                          limits::kExpansion >> 20U, " MiB"));
  }
  return tensor;
}

}  // namespace opcast
