// What a live model did while its Python was walked. It can be played any number of times.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "aten/exported_program.h"
#include "aten/schema.h"

namespace opcast::live {

// An argument of a step. Each step appends its results to a stack, and a slot is a place in it.
struct Use {
  enum class Kind : uint8_t { Literal, Slot, Weight, List };
  Kind kind = Kind::Literal;
  size_t index = 0;
  Arg literal;
  std::vector<Use> items;
};
using Uses = std::vector<Use>;

// The type that PyTorch gives a result which opcast cannot compute. An unknown size is None.
struct Declared {
  ExportedValue::Kind kind = ExportedValue::Kind::None;
  DType dtype = DType::F32;
  Uses shape;
  std::vector<Declared> items;
};

struct Block;

struct Step {
  enum class Kind : uint8_t {
    Input,     // the next input of the model
    Call,      // of `schema`
    Scalar,    // Python's operation `name`
    Size,      // of a tensor along an axis
    Assume,    // the condition is `holds` from here on, since the model raises otherwise
    Check,     // the same, where the model does something else, so the file has to fail
    Branch,    // `sides` are for a true and a false condition
    Share,     // at some sizes the first tensor is a view of the second
    Suppress,  // ONNX's NonMaxSuppression, which ATen lacks: `center_point_box`, then its inputs
  };
  Kind kind = Kind::Call;
  Uses operands;
  OriginPtr origin;
  const Schema* schema = nullptr;
  std::string name;
  bool holds = false;
  std::optional<std::vector<Declared>> declared;
  std::vector<Block> sides;
};

struct Block {
  std::vector<Step> steps;
  Uses results;
};

struct Input {
  std::string name;
  Type type;
  Ints strides;  // of the example
};

// A tensor that is older than the call: a parameter, a buffer or a constant.
struct Weight {
  std::string name;
  Tensor data;
  Ints strides;
};

struct Tape {
  std::vector<Input> inputs;
  std::vector<Weight> weights;
  std::vector<size_t> states;  // the weights whose new values are outputs
  std::deque<Schema> schemas;  // of ops from outside ATen
  Block body;
  DType default_dtype = DType::F32;  // PyTorch's, while the model was walked
};

}  // namespace opcast::live
