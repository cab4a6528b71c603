// Lists, dicts and objects, whose changes inside a branch or a loop can be undone.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "frontends/torchscript/datum.h"

namespace opcast::script {

struct Form;

struct Cell {
  enum class Kind : uint8_t { List, Dict, Object };
  Kind kind = Kind::List;
  Data items;
  Data keys;  // parallel to `items`; an object's are the names of its attributes
  // In place of `items` if a list's length is known only at run time: a sequence of tensors, or a
  // vector of numbers.
  std::optional<TensorId> packed;
  // In place of both, if such a list holds tuples, lists, dicts or objects: the form of an item,
  // and a packed list for each of its leaves. These lists never change.
  std::shared_ptr<const Form> row;
  Data columns;
  const Class* type = nullptr;        // of an object
  std::string path;                   // from the top module, for what the archive holds
  bool may_be_shared = false;         // with another cell at run time, so that it must not change
  std::optional<std::string> broken;  // as for a Datum, if the paths disagreed on its contents

  static Cell of(Kind kind, Data items = {}, Data keys = {});
  bool has_known_items() const { return !packed && !row; }
  // The item under a key that is known at compile time, or null.
  const Datum* find(const Datum& key) const;
  void set(const Datum& key, Datum item);
};

class Heap {
 public:
  using Cells = std::map<CellId, Cell>;

  Datum add(Cell cell);
  const Cell& operator[](CellId id) const { return cells_[static_cast<size_t>(id)]; }
  // Replaces the contents, but not the path.
  void replace(CellId id, Cell contents);
  Cell& change(CellId id);
  void mark_shared(CellId id) { cells_[static_cast<size_t>(id)].may_be_shared = true; }
  size_t size() const { return cells_.size(); }

  // These nest. Cells that are added in between outlive `undo`.
  void begin();
  void undo();
  bool predates_begin(CellId id) const;
  // The older cells that changed since `begin`, as they were then.
  const Cells& originals() const { return levels_.back().originals; }

 private:
  struct Level {
    size_t size;
    Cells originals;
  };
  std::deque<Cell> cells_;
  std::vector<Level> levels_;
};

}  // namespace opcast::script
