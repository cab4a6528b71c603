// Finding out what a piece of code changes, and undoing or replaying it.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "frontends/torchscript/form.h"
#include "frontends/torchscript/scope.h"

namespace opcast::script {

// A place that code can change.
struct Slot {
  enum class Kind : uint8_t { Variable, Attribute, Cell, Tensor };
  Kind kind = Kind::Variable;
  uint32_t id = 0;  // a CellId, or a base's TensorId
  std::string name;

  CellId cell() const { return static_cast<CellId>(id); }
  TensorId tensor() const { return static_cast<TensorId>(id); }
  friend auto operator<=>(const Slot&, const Slot&) = default;
};
using Picture = std::map<Slot, Form>;

// The cells and tensors that changed since `Heap::begin` and `start`.
std::vector<Slot> changed_slots(Machine& machine, const Memory::Snapshot& start);

// What changes while this lives is undone when it ends.
class Attempt {
 public:
  Attempt(Machine& machine, Scope& scope);
  ~Attempt();
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;

  // Describes each slot that has changed. Variables that are new count only if `with_new`.
  Picture changes(bool with_new);
  Form describe(const Slot& slot);

 private:
  Machine& machine_;
  Scope& scope_;
  size_t facts_;
};

// For giving up on nodes that were built, and on what was said about them.
class Bookmark {
 public:
  explicit Bookmark(Builder& builder);
  bool has_refusals() const { return builder_.diagnostics().refusals.size() > refusals_; }
  void roll_back();

 private:
  Builder& builder_;
  Builder::Checkpoint checkpoint_;
  size_t refusals_;
};

Types leaf_types(Builder& b, const Picture& forms);
Values flatten(Builder& b, const Picture& forms, const Picture& descriptions);
// Puts data of these forms, made from `leaves`, into their slots.
void install(Scope& scope, const Picture& forms, Machine& machine, Values leaves,
             size_t first_new_cell);

}  // namespace opcast::script
