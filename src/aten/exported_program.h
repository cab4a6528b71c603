// A torch.export program, as read from a .pt2 archive or handed over from Python.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ir/graph.h"

namespace opcast {

struct ExportedGraph;

struct ExportedArgument {
  // A Name refers to an input or a result in the same graph. Devices, layouts and memory formats
  // are Strings as Python spells them without "torch.": "cpu", "strided", "channels_last".
  enum class Kind : uint8_t { None, Bool, Int, Float, Complex, String, DType, Name, List, Graph };
  Kind kind = Kind::None;
  int64_t integer = 0;  // also a Bool
  double real = 0;
  double imaginary = 0;
  DType dtype = DType::F32;
  std::string text;
  std::vector<ExportedArgument> items;
  std::shared_ptr<const ExportedGraph> graph;
};

// What capture recorded about an input or a result.
struct ExportedValue {
  enum class Kind : uint8_t { None, Tensor, Int, Float, Bool, List };
  Kind kind = Kind::None;
  std::string name;
  // An Int has its expression as the only entry of the shape. A size that could not be translated
  // is a symbol of its own.
  Type type;
  Ints example_strides;              // in the captured run; empty if unknown
  std::vector<ExportedValue> items;  // of a List
};

struct ExportedCall {
  // "aten::add.Tensor", "aten::relu" (the default overload), "mylib::op", "higher_order::cond";
  // Python's operators and torch.sym_* are "python::add", "python::sym_max", "python::ceil".
  std::string op;
  // An empty name means positional.
  std::vector<std::pair<std::string, ExportedArgument>> arguments;
  std::vector<ExportedValue> results;  // one for each returned value; there is no getitem
  std::string schema;                  // as torch prints it, for an op from outside aten, if known
  Origin origin;                       // `call` and `op` are filled in later
};

struct ExportedGraph {
  std::vector<ExportedValue> inputs;
  std::vector<ExportedCall> calls;
  std::vector<ExportedArgument> outputs;
};

struct ExportedInput {
  enum class Kind : uint8_t { User, Parameter, Buffer, Constant, Baked };
  Kind kind = Kind::User;
  std::string name;  // a weight's PyTorch name, or what to call a user's input
  Tensor weight;
  ExportedArgument baked;  // an int, None or string that capture fixed
};

struct ExportedOutput {
  enum class Kind : uint8_t { User, Mutation, Ignored };
  Kind kind = Kind::User;
  // For User, a readable name or empty. For Mutation, the graph input that it is written to.
  std::string name;
};

// Symbols are named as the user did, if that is known. Their ranges start at 0 where capture's
// start at 2 or below.
struct ExportedProgram {
  ExportedGraph graph;
  std::vector<ExportedInput> inputs;                          // parallel to graph.inputs
  std::vector<ExportedOutput> outputs;                        // parallel to graph.outputs
  std::vector<std::pair<std::string, std::string>> metadata;  // for the file: guards, out_spec
};

}  // namespace opcast
