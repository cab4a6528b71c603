// The state that every part of the evaluator shares.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "aten/lowering.h"
#include "frontends/torchscript/call_types.h"
#include "frontends/torchscript/heap.h"

namespace opcast::script {

using TensorIds = std::set<TensorId>;

// What the archive's operators meant when it was written.
struct Dialect {
  int64_t version = 3;
  bool may_truncate_floor_divide = false;  // as it did up to torch 1.12
};

// Of an attribute in one call of the model: whether its saved value can matter.
enum class FirstUse : uint8_t { Read, Overwritten };

class Machine {
 public:
  Machine(Lowering& target, Dialect archive_dialect, const CallTyper& typer);

  Lowering& lowering;
  Builder& builder;
  Memory& memory;
  Heap heap;
  const Dialect dialect;

  // One for each run-time branch or loop that is being built, the innermost last.
  std::vector<Memory::Snapshot> regions;
  // Run-time bools whose value is known in those branches, or past a guard.
  std::vector<std::pair<Value, bool>> facts;
  // The archive's 0-d constants that stand for Python numbers.
  std::map<TensorId, Arg> traced_numbers;
  // Where the model raises on a condition that the graph does not check.
  std::set<std::string> guards;
  std::map<std::pair<CellId, std::string>, FirstUse> attribute_uses;
  // While a loop only finds out what it changes, the loops inside it need not settle.
  enum class Sketch : uint8_t { Off, Allowed, Used };
  Sketch sketch = Sketch::Off;
  bool has_eithers = false;  // so that most models need not look for them
  bool in_torch_nn = false;  // the running function is one of PyTorch's own layers

  // Evaluation is bounded: this ends the export once `steps` add up to too many.
  void spend(size_t steps = 1);
  // Held by each level of a recursion over code or data.
  class Descent {
   public:
    explicit Descent(Machine& machine);
    ~Descent() { --machine_.depth_; }
    Descent(const Descent&) = delete;
    Descent& operator=(const Descent&) = delete;

   private:
    Machine& machine_;
  };

  [[noreturn]] void raise(std::string message) const;
  // Records it at the current origin.
  void refuse(const Declined& declined, const std::string& op = {});
  void add_guard(const Raised& raised);

  Datum tensor(Value value);
  Value read(const Datum& tensor);
  Datum list(Data items);
  // Null unless `datum` is a cell of that kind.
  const Cell* cell_of(const Datum& datum, Cell::Kind kind) const;
  // The items of a tuple, or of a list whose length is known.
  Data items(const Datum& datum);

  // Lists and tuples become List arguments, and back to lists.
  Arg to_arg(const Datum& datum);
  Datum from_arg(const Arg& arg);
  // Lowers "aten::add" by the overload that fits.
  Datum call(std::string_view op, const NamedArgs& arguments);
  Datum call(const Schema& schema, const NamedArgs& arguments);
  // One of Python's operators on numbers.
  Arg compute(std::string_view name, const Args& operands);
  // A Bool, or a run-time bool.
  Arg truth(const Datum& datum);
  // Adds a fact, and what follows from it.
  void assume(Value condition, bool holds);
  // With what the facts say about a run-time bool, an Optional or an Either.
  Datum refined(const Datum& datum) const;

  // A new tensor that may or may not be one of `bases` at run time.
  TensorId allocate_among(Value value, const TensorIds& bases, Layout layout = {});

 private:
  std::optional<CallTypes> ask_types(const std::string& op, NamedArgs arguments);
  Arg lower(const Schema& schema, const Args& arguments, const Origin& origin);

  const CallTyper& typer_;
  uint64_t terms_paid_;  // of size expressions, which count as steps too
  size_t steps_ = 0;
  size_t depth_ = 0;
};

}  // namespace opcast::script
