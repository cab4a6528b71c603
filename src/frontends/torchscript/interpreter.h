// The partial evaluator: one walk over the code inlines calls, freezes attributes, decides what it
// can, and lowers the rest.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "frontends/torchscript/builtins.h"
#include "frontends/torchscript/control_flow.h"
#include "frontends/torchscript/library.h"

namespace opcast::script {

class Interpreter {
 public:
  Interpreter(Machine& machine, Library& library) : machine_(machine), library_(library) {}

  Machine& machine() const { return machine_; }
  Library& library() const { return library_; }
  void set_constants(Data constants) { constants_ = std::move(constants); }

  Datum call(const Function& function, Data arguments, const Keywords& keywords = {});
  Datum call_method(const Datum& receiver, const std::string& name, Data arguments,
                    const Keywords& keywords = {});
  // A default argument or a class's constant.
  Datum evaluate_alone(const Expression& expression);

 private:
  struct Frame {
    const SourceFile* file = nullptr;
    Scope scope;
    std::vector<std::string> born;  // the variables, in the order in which they were first set
    Origin origin;                  // the module, and the user's line that called it
    int64_t line = 0;
    size_t offset = 0;      // of the statement
    int open_branches = 0;  // those that took the rest of their block with them
  };

  // statements.cpp
  using Statements = std::span<const Statement>;
  void execute(Frame& frame, Statements block);
  bool execute_by_cases(Frame& frame, Statements block);
  void execute(Frame& frame, const Statement& statement);
  void execute_if(Frame& frame, const Statement& statement);
  Datum evaluate_assigned(Frame& frame, const Statement& statement);
  void execute_with(Frame& frame, const Statement& statement);
  void assign(Frame& frame, const Expression& target, const Datum& value);
  void mark_refused(Frame& frame, const Statement& statement);

  // loops.cpp
  void execute_loop(Frame& frame, const Statement& statement);
  Arg iterate(Frame& frame, const Statement& statement, const Dim& index);
  bool first_iteration_sets_types(Frame& frame, const Statement& statement, int64_t first,
                                  const std::optional<Dim>& trips);
  bool try_rolled(Frame& frame, const Statement& statement, int64_t first,
                  const std::optional<Dim>& trips, const Arg& starts, bool can_unroll);

  // expressions.cpp
  Datum evaluate(Frame& frame, const Expression& expression);
  Data evaluate_all(Frame& frame, const Expression& display);
  Datum attribute(const Datum& owner, const std::string& name);
  Datum evaluate_call(Frame& frame, const Expression& call);
  std::optional<Datum> special_form(Frame& frame, const Expression& call);
  Datum subscript(const Data& operands);

  Datum call_named(const std::string& name, Data arguments, const Keywords& keywords);
  Arg is_instance(const Datum& datum, const Expression& type);

  // interpreter.cpp
  void locate(const Frame& frame, size_t offset);

  Machine& machine_;
  Library& library_;
  Data constants_;
};

// No variable can be called this.
inline constexpr const char* kResult = "return";

}  // namespace opcast::script
