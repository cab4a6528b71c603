// The operators that TorchScript has besides those on tensors. Overloads are not named in the
// code, so each family looks at the arguments, and returns nothing if the call is not its own.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "frontends/torchscript/machine.h"

namespace opcast::script {

using Keywords = std::vector<std::pair<std::string, Datum>>;

// `op` is qualified: "aten::len", "prim::dtype".
Datum call_builtin(Machine& machine, const std::string& op, const Data& arguments,
                   const Keywords& keywords);

struct Invocation {
  Machine& machine;
  const std::string& op;
  std::string_view name;  // without its namespace
  const Data& arguments;
  const Keywords& keywords;

  size_t size() const { return arguments.size(); }
  // Declines if there is none.
  const Datum& operator[](size_t position) const;
  // None if it is left out.
  Datum optional(size_t position, std::string_view keyword = {}) const;
  bool is(std::initializer_list<std::string_view> names) const;
  NamedArgs to_args() const;
  // Makes the call with one argument replaced. Keywords count after the positional ones.
  Datum with(size_t position, const Datum& argument) const;
  // Makes the call for both cases of the first Maybe, or Either, among the arguments.
  std::optional<Datum> by_cases_of(Datum::Kind kind) const;
};

std::optional<Datum> call_on_numbers(const Invocation& call);
std::optional<Datum> call_on_text(const Invocation& call);
std::optional<Datum> call_on_list(const Invocation& call);
std::optional<Datum> call_on_dict(const Invocation& call);
// Sizes, dtypes, and conversions between tensors and numbers.
std::optional<Datum> call_about_tensor(const Invocation& call);
// Making and taking apart the packed weights of quantized layers.
std::optional<Datum> call_on_packed_weights(const Invocation& call);
// What only PyTorch's fast paths and passes write.
std::optional<Datum> call_fused(const Invocation& call);
// Everything else: PyTorch's operators, as this archive meant them.
Datum call_operator(const Invocation& call);

// Python's `is None` and `==`; each is a Bool or a run-time bool.
Arg is_none(Machine& machine, const Datum& datum);
Arg equals(Machine& machine, const Datum& a, const Datum& b);

}  // namespace opcast::script
