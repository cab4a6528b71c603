#include "frontends/torchscript/loader.h"

#include <utility>

#include "aten/parts/quantization.h"
#include "frontends/torchscript/packed_weights.h"

namespace opcast::script {
namespace {

std::string child(const std::string& path, const std::string& name) {
  return path.empty() ? name : path + "." + name;
}

// One past the last element of its storage that it can reach.
int64_t end_of(const PickledTensor& tensor) {
  int64_t end = tensor.offset + 1;
  for (size_t i = 0; i < tensor.shape.size(); ++i) {
    if (tensor.shape[i] == 0) return tensor.offset;
    end += (tensor.shape[i] - 1) * tensor.strides[i];
  }
  return end;
}

Value quantized_weight(Builder& b, const PickledTensor& tensor, const std::string& name) {
  const Quantization& scheme = tensor.quantization;
  const Tensor integers = tensor.values();
  const Ints shape = scheme.axis < 0 ? Ints() : Ints{std::ssize(scheme.scales)};
  return as_quantized({b.constant(integers, name),
                       b.constant(Tensor::from_floats(DType::F32, shape, scheme.scales)),
                       b.constant(Tensor::from_ints(integers.dtype(), shape, scheme.zero_points)),
                       scheme.axis});
}

}  // namespace

Data Loader::load_constants(const Pickled& tuple) {
  in_constants_ = true;
  Data constants;
  for (const Pickled* item : tuple.items) {
    const Datum& constant = constants.emplace_back(load(*item, cat("constant_", constants.size())));
    if (item->kind != Pickled::Kind::Tensor || !item->tensor->shape.empty()) continue;
    if (item->tensor->dtype == DType::F64 || item->tensor->dtype == DType::I64) {
      const Tensor value = item->tensor->values();
      machine_.traced_numbers[constant.arg().handle()] =
          value.dtype() == DType::F64 ? Arg(value.floats()[0]) : Arg(value.ints()[0]);
    }
  }
  in_constants_ = false;
  return constants;
}

Datum Loader::load(const Pickled& value, const std::string& path) {
  const Machine::Descent descent(machine_);
  if (const auto found = loaded_.find(&value); found != loaded_.end()) return found->second;
  Datum datum = convert(value, path);
  if (value.kind >= Pickled::Kind::Tuple) loaded_[&value] = datum;
  return datum;
}

Datum Loader::convert(const Pickled& value, const std::string& path) {
  switch (value.kind) {
    case Pickled::Kind::None:
      return {};
    case Pickled::Kind::Bool:
      return Arg(value.integer != 0);
    case Pickled::Kind::Int:
      return Arg(value.integer);
    case Pickled::Kind::Float:
      return Arg(value.real);
    case Pickled::Kind::Complex:
      return Arg::complex(value.real, value.imaginary);
    case Pickled::Kind::String:
      return Arg(value.text);
    case Pickled::Kind::Device:
      return Arg("cpu");
    case Pickled::Kind::DType:
      return Arg(c10_code(value.dtype));
    case Pickled::Kind::Tuple:
      return Datum::tuple(load_items(value, path));
    case Pickled::Kind::Tensor:
      return load_tensor(*value.tensor, path);
    case Pickled::Kind::Object:
      return load_object(value, path);
    case Pickled::Kind::List:
    case Pickled::Kind::Dict: {
      const bool is_list = value.kind == Pickled::Kind::List;
      Cell cell = Cell::of(is_list ? Cell::Kind::List : Cell::Kind::Dict, load_items(value, path));
      for (const Pickled* key : value.keys) cell.keys.push_back(load(*key, path));
      cell.path = path;
      return machine_.heap.add(std::move(cell));
    }
    default:
      return Datum::broken(cat(path, " holds something that is not supported"));
  }
}

Data Loader::load_items(const Pickled& value, const std::string& path) {
  Data items;
  for (size_t i = 0; i < value.items.size(); ++i) {
    const bool is_named = i < value.keys.size() && value.keys[i]->kind == Pickled::Kind::String;
    items.push_back(load(*value.items[i], child(path, is_named ? value.keys[i]->text : cat(i))));
  }
  return items;
}

Datum Loader::load_tensor(const PickledTensor& tensor, const std::string& path) {
  if (is_quantized(tensor.dtype)) {
    return machine_.tensor(quantized_weight(machine_.builder, tensor, path));
  }
  const auto live = live_.find(path);
  const Tensor saved = live != live_.end() && !in_constants_ ? live->second : tensor.values();
  std::vector<Resident>& residents = residents_[tensor.storage.get()];
  TensorIds overlapping;
  machine_.spend(residents.size() / 16);
  for (const auto& [other, handle] : residents) {
    if (other->dtype == tensor.dtype && other->offset == tensor.offset &&
        other->shape == tensor.shape && other->strides == tensor.strides) {
      return Arg(handle);
    }
    if (other->offset < end_of(tensor) && tensor.offset < end_of(*other))
      overlapping.insert(handle);
  }
  const Value value =
      in_constants_ && !is_complex(saved.dtype())
          ? machine_.builder.constant(saved, saved.numel() > 1 ? path : std::string())
          : machine_.lowering.add_weight(path, saved);
  const TensorId handle = live != live_.end()
                              ? machine_.memory.allocate(value, Layout::contiguous(value.rank()))
                              : machine_.memory.allocate(value, tensor.strides);
  for (const TensorId other : overlapping) machine_.memory.entangle(handle, other);
  residents.push_back({&tensor, handle});
  if (!in_constants_) weights_[handle] = {path, saved};
  return Arg(handle);
}

Datum Loader::load_object(const Pickled& value, const std::string& path) {
  if (value.text.starts_with("__torch__.torch.classes.")) {
    const Datum state = value.state != nullptr ? load(*value.state, path) : Datum();
    return restore_packed_weights(machine_, python_name(value.text), state);
  }
  Cell object = Cell::of(Cell::Kind::Object);
  object.path = path;
  object.type = interpreter_.library().find_class(value.text);
  if (object.type != nullptr && object.type->base == "Enum" && value.items.size() == 1) {
    const Datum wanted = load(*value.items[0], path);
    for (const Variable& member : object.type->fields) {
      if (member.value && identical(interpreter_.evaluate_alone(*member.value), wanted)) {
        return Datum::tuple({Arg(member.name), wanted}, object.type);
      }
    }
  }
  if (object.type == nullptr || value.state == nullptr) {
    throw FormatError(cat("the archive lacks the code or the state of ", printable(value.text)));
  }
  if (object.type->method("__setstate__") != nullptr) {
    const Datum state = load(*value.state, path);
    Datum restored = machine_.heap.add(std::move(object));
    interpreter_.call_method(restored, "__setstate__", {state});
    return restored;
  }
  object.items = load_items(*value.state, path);
  for (const Pickled* key : value.state->keys) object.keys.emplace_back(key->text);
  if (object.keys.size() != object.items.size()) {
    throw FormatError(cat("the state of ", printable(value.text), " is not a dict"));
  }
  // A pickle does not say which tuples are named ones.
  for (size_t i = 0; i < object.items.size(); ++i) {
    if (!object.items[i].is(Datum::Kind::Tuple) || object.items[i].tuple_type()) continue;
    const Variable* field = object.type->field(object.keys[i].text());
    const Class* type = field != nullptr && field->type
                            ? interpreter_.library().find_class(dotted_name(*field->type))
                            : nullptr;
    object.items[i] = Datum::tuple(object.items[i].items(), type);
  }
  return machine_.heap.add(std::move(object));
}

}  // namespace opcast::script
