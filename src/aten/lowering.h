// What a front end drives: PyTorch calls on mutable tensors go in, and functional IR comes out.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "aten/exported_program.h"
#include "aten/memory.h"
#include "aten/opaque_call.h"
#include "aten/schema.h"
#include "builder/builder.h"
#include "driver/front_end.h"

namespace opcast {

class Lowering {
 public:
  Lowering(Builder& builder, const FrontEndOptions& options);

  Builder& builder() const { return builder_; }
  Memory& memory() { return memory_; }
  const FrontEndOptions& options() const { return options_; }

  // Lowers one call, given one argument for each parameter, with tensors as handles. Returns the
  // same kind: None, the result, or a List of several. `origin.call` is filled in, and so is
  // `origin.op`, unless it names a call of which this one is a part.
  // A call that cannot be lowered becomes an Op::Opaque node if `expected` gives its results' types
  // (the driver refuses those that stay alive). Otherwise this records a refusal and throws
  // Declined.
  Arg call(const Schema& schema, const Args& arguments, Origin origin,
           const std::vector<ExportedValue>* expected = nullptr);

  // Keeps a schema that is not in the table alive.
  const Schema& adopt(Schema schema);

  // Between handles and Values, through lists.
  Arg to_values(const Arg& argument);
  Arg to_handles(const Arg& result);

  // An input of the graph. If the model writes to it, it becomes an output too.
  TensorId add_input(std::string name, Type type, const Ints& example_strides = {});
  // A parameter or a buffer that stays as it is. Call it once the model's own inputs are added.
  Value add_weight(const std::string& name, const Tensor& tensor);
  // A buffer that the model changes. It is an output; with `state_io`, an input too.
  // Call it once the model's own inputs are added. Returns the value at the start of a call.
  Value add_state(const std::string& name, const Tensor& initial);
  // With `state_io` only: a state whose sizes may be dynamic, and that starts as zeros.
  Value add_state(const std::string& name, Type type);
  // The model's own outputs, in order. An empty name gets a default.
  void add_output(std::string name, Value value);
  // The value of a state at the end of a call.
  void set_state(const std::string& name, Value value);
  // Appends the mutated inputs, then the states, to the outputs.
  void finish();

 private:
  struct Mutable {
    std::string name;
    Value initial, last;
    TensorId tensor{};
  };

  using Expected = const std::vector<ExportedValue>*;
  // What a write that gives its destination another shape does to the old elements.
  enum class Resizing : uint8_t { Never, Keeps, Overwrites };

  OpaqueResult compute(const Call& call, Expected expected);
  Arg call_pure(const Schema& schema, const Args& arguments, Expected expected);
  Arg call_mutating(const Schema& schema, const Args& arguments, Expected expected);
  void set_storage(const Schema& schema, const Args& arguments);
  void assign(const Arg& destination, const Arg& value, Resizing resizing);

  Builder& builder_;
  const FrontEndOptions& options_;
  Memory memory_;
  std::deque<Schema> adopted_;
  std::vector<Mutable> inputs_, states_;
  std::vector<std::pair<Tensor, Value>> open_weights_;
  int64_t calls_ = 0;
};

// The front end of a PyTorch model. `lower` adds the model's inputs, calls and outputs.
FrontEnd aten_front_end(std::function<void(Lowering&)> lower);

}  // namespace opcast
