#include "frontends/torchscript/heap.h"

#include <utility>

namespace opcast::script {

Cell Cell::of(Kind kind, Data items, Data keys) {
  Cell cell;
  cell.kind = kind;
  cell.items = std::move(items);
  cell.keys = std::move(keys);
  return cell;
}

const Datum* Cell::find(const Datum& key) const {
  if (key.is_string()) key.known_text();
  require(key.is_string() || key.is_tensor() || key.arg().is_constant_number(),
          "a dict's key is known only at run time");
  for (size_t i = 0; i < keys.size(); ++i) {
    if (identical(keys[i], key)) return &items[i];
  }
  return nullptr;
}

void Cell::set(const Datum& key, Datum item) {
  if (const Datum* found = find(key)) {
    items[static_cast<size_t>(found - items.data())] = std::move(item);
    return;
  }
  keys.push_back(key);
  items.push_back(std::move(item));
}

Datum Heap::add(Cell cell) {
  cells_.push_back(std::move(cell));
  return Datum(static_cast<CellId>(cells_.size() - 1));
}

Cell& Heap::change(CellId id) {
  Cell& cell = cells_[static_cast<size_t>(id)];
  require(!cell.may_be_shared,
          "this changes a list, dict or object that a run-time branch or loop may have given a "
          "second name",
          "copy it before changing it");
  if (predates_begin(id)) levels_.back().originals.try_emplace(id, cell);
  return cell;
}

void Heap::replace(CellId id, Cell contents) {
  Cell& cell = change(id);
  contents.path = cell.path;
  cell = std::move(contents);
}

void Heap::begin() { levels_.push_back({cells_.size(), {}}); }

void Heap::undo() {
  for (auto& [id, original] : levels_.back().originals) {
    cells_[static_cast<size_t>(id)] = std::move(original);
  }
  levels_.pop_back();
}

bool Heap::predates_begin(CellId id) const {
  return !levels_.empty() && static_cast<size_t>(id) < levels_.back().size;
}

}  // namespace opcast::script
