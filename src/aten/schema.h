// PyTorch's operator signatures, from data/torch/schemas.txt (see tools/generate_schemas.py).
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "aten/arg.h"

namespace opcast {

struct Parameter {
  std::string name;
  std::string type;  // the innermost type: "Tensor", "int", "Scalar", "ScalarType", ...
  bool is_list = false;
  int64_t list_size = 0;  // the N of int[N], which a lone int is repeated to; else 0
  bool is_optional = false;
  bool is_keyword_only = false;
  bool may_alias = false;   // Tensor(a)
  bool is_written = false;  // Tensor(a!)
  std::optional<Arg> default_value;
};

struct Schema {
  std::string name;      // "aten::add"
  std::string overload;  // "Tensor", or empty
  std::vector<Parameter> parameters;
  std::vector<Parameter> results;

  std::string full_name() const;  // "aten::add.Tensor"
};

// Throws FormatError.
Schema parse_schema(std::string_view text);

// The overloads of "aten::add", in the order in which TorchScript tries them. Empty if unknown.
const std::vector<Schema>& overloads_of(std::string_view name);
// By full name; null if unknown.
const Schema* find_schema(std::string_view full_name);

// An empty name means positional.
using NamedArgs = std::vector<std::pair<std::string, Arg>>;

// One argument for each parameter, with defaults filled in. Declines if they do not fit.
Args bind_arguments(const Schema& schema, const NamedArgs& arguments);

// The overload that fits the arguments' kinds best, or null. Failing a better match, a number may
// stand for a Tensor. Overloads that take and return no tensor are left out.
const Schema* resolve_overload(std::string_view name, const NamedArgs& arguments);

}  // namespace opcast
