// Reads PyTorch's pickles as plain data. Globals are matched against a list and never called.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "formats/archive.h"
#include "tensor/tensor.h"

namespace opcast {

struct Quantization {
  Floats scales;  // one, or one for each position along `axis`
  Ints zero_points;
  int64_t axis = -1;  // -1 if per tensor
};

struct PickledTensor {
  DType dtype = DType::F32;  // QInt8, QUInt8 or QInt32 if quantized
  Ints shape;
  Ints strides;
  int64_t offset = 0;
  StoragePtr storage;  // the same pointer for tensors that share memory; null if there is no data
  Quantization quantization;

  // For a quantized tensor, its stored integers. Throws FormatError if there is no data.
  Tensor values() const;
};

// Values that the pickle shares are one object, so pointers give identity. There are no cycles,
// and nesting is within limits::kNesting, but sharing can make a naive walk exponential.
struct Pickled {
  enum class Kind : uint8_t {
    None,
    Bool,     // integer
    Int,      // integer
    Float,    // real
    Complex,  // real, imaginary
    String,   // text; also bytes
    Device,   // text
    DType,    // dtype
    Tuple,    // items
    List,     // items; text is its type tag if it has one, such as "List[int]"
    Dict,     // keys and items, parallel and in order; text is its type tag if it has one
    Tensor,   // tensor
    Object,   // text is the class, "__torch__.a.B"; `state` is BUILD's argument or null
    Global,   // text, "torch.per_tensor_affine"
    Storage,  // tensor->dtype, tensor->storage
  };
  Kind kind = Kind::None;
  DType dtype = DType::F32;
  int64_t integer = 0;
  double real = 0;
  double imaginary = 0;
  std::string text;
  std::vector<const Pickled*> items;
  std::vector<const Pickled*> keys;
  const Pickled* state = nullptr;
  std::shared_ptr<const PickledTensor> tensor;

  // The entry of a Dict under a string key, or null.
  const Pickled* find(std::string_view key) const;
};

// Keeps every value that is reachable from it alive.
using PickledPtr = std::shared_ptr<const Pickled>;

// Reads the record `name`, whose storages are the records `storage_folder` + key, as in
// ("data.pkl", "data/"). With an empty folder, tensors have no data (traced_inputs.pkl).
// Throws FormatError.
PickledPtr read_pickle(const Archive& archive, std::string_view name,
                       std::string_view storage_folder);

// A pickle on its own, whose tensors have no data.
PickledPtr parse_pickle(std::string_view bytes);

}  // namespace opcast
