// How a datum crosses the edge of an If or a Loop: which parts are the same on every path, and
// which become values of the graph.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "frontends/torchscript/machine.h"

namespace opcast::script {

// Either one datum at one moment (`describe`), or what several have in common (`unify`).
struct Form {
  enum class Kind : uint8_t {
    Undefined,
    Broken,
    Constant,  // a string, a function or a module: only ever `fixed`
    // The leaves, each one value of the graph.
    Number,
    Tensor,
    Sequence,  // a list of tensors
    Vector,    // a list of numbers
    // Made of `parts`.
    Maybe,
    Either,
    Tuple,
    List,
    Dict,
    Object,
    Table,  // a list of anything else, as a Sequence or a Vector for each leaf of `row`
  };
  Kind kind = Kind::Undefined;
  std::optional<Datum> fixed;  // if it is the same on every path
  bool is_outer = false;       // `fixed` is a tensor or a cell from before the region
  std::string reason;          // of a Broken or an Either

  DType dtype = DType::F32;
  std::vector<std::optional<Dim>> shape;  // absent where it varies
  Arg leaf;                               // in a description: the number or the Value

  std::vector<Form> parts;
  Data keys;
  const Class* type = nullptr;
  std::shared_ptr<const Form> row;

  Layout layout;  // of a Tensor

  // What it may be another name for.
  TensorIds bases;
  std::set<CellId> cells;
};

// An object that predates `Heap::begin` is a Constant.
Form describe(Machine& machine, const Datum& datum);
// The same without regard to which cell or tensor holds it.
Form describe_contents(Machine& machine, CellId cell);
Form describe_contents(Machine& machine, TensorId tensor);

Form unify(const Form& a, const Form& b);
// The same for the two sides of a branch, except that what they disagree on becomes an Either. The
// descriptions are changed to match.
Form separate(Form& yes, Form& no);
// Keeps only what still means something outside the region that it was described in.
Form portable(Form form);
// Whether joining changed nothing that a loop's body, begun at `start`, could depend on.
bool same_layout(const Machine& machine, const Memory::Snapshot& start, const Form& a,
                 const Form& b);

// The reason of a part that is Broken and not fixed, or null.
const std::string* find_broken(const Form& form);

// Its leaves that are not fixed, in order, with their paths.
struct Leaf {
  std::string path;
  const Form* form;
};
void collect_leaves(const Form& form, const std::string& path, std::vector<Leaf>& into);
// With a new symbol for each size that varies.
Type leaf_type(Builder& b, const Form& leaf);

// Appends a value for each leaf of `form`, taken from a description that was joined into it.
void flatten(Builder& b, const Form& form, const Form& description, Values& into);

// Makes data from their leaves.
class Rebuilder {
 public:
  // Cells from `first_new_cell` on were made inside the branch or loop.
  Rebuilder(Machine& machine, Values leaves, size_t first_new_cell)
      : machine_(machine), leaves_(std::move(leaves)), first_new_cell_(first_new_cell) {}
  Datum datum(const Form& form);
  Cell contents(const Form& form);
  Value next() { return leaves_.at(next_++); }

 private:
  void link(const std::set<CellId>& sources, CellId copy);
  void link_parts(const Form& form, CellId copy);

  Machine& machine_;
  Values leaves_;
  size_t first_new_cell_;
  size_t next_ = 0;
  std::map<CellId, CellId> copies_;
};

// A list as a Sequence, a Vector or a Table. Declines if its items differ in dtype or rank.
Form packed_form(const Form& list);

}  // namespace opcast::script
