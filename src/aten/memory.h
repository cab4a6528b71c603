// Functionalisation: mutable, aliasing tensors kept as SSA values.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "aten/arg.h"
#include "aten/layout.h"
#include "aten/views.h"
#include "builder/builder.h"

namespace opcast {

// A tensor is a chain of views on a buffer, and a buffer holds one Value at a time. A write goes
// back through the chain, and a read after someone else's write replays it.
class Memory {
 public:
  // A tensor with a buffer of its own. Without strides, its layout is unknown.
  TensorId allocate(Value value, const Ints& example_strides = {});
  TensorId allocate(Value value, Layout layout);
  // A view of `parent` that now holds `value`. At the sizes where `gaps` is not 0 it is a copy
  // instead, and the graph chooses between the two when it runs.
  TensorId add_view(TensorId parent, ViewStep step, Value value, Layout layout,
                    const Dim& gaps = 0);
  // From now on `tensor` names what `other` does, as after an in-place transpose. Whatever may
  // have been the same object is put in doubt.
  void rebind(TensorId tensor, TensorId other);
  // Another name for the same tensor, which `rebind` of either leaves alone.
  TensorId duplicate(TensorId tensor);
  // At some sizes these two are one object, which matters only to `rebind`.
  void mark_twins(TensorId tensor, TensorId other);

  Value read(TensorId tensor);
  void write(TensorId tensor, Value value);

  const Type& type_of(TensorId tensor) const;
  const Layout& layout(TensorId tensor) const;
  // The tensor that owns the buffer.
  TensorId base_of(TensorId tensor) const;
  // False if its buffer is written only through copies that are views at unusual sizes.
  bool is_usually_written(TensorId tensor) const;

  // For control flow. Take a snapshot, build a region, ask what it wrote, `restore`, and then
  // `write` each of those with the result of the If or Loop.
  struct Snapshot {
    size_t writes, tensors;
  };
  Snapshot snapshot() const;
  // The owners of memory that are older than the snapshot and were written since, in order of age.
  std::vector<TensorId> written_since(const Snapshot& snapshot) const;
  bool is_newer(TensorId tensor, const Snapshot& snapshot) const;  // by its base
  // Undoes the writes, and forgets the values that were computed for older tensors.
  void restore(const Snapshot& snapshot);

  // The new `tensor` may or may not share memory with `source`, as a result of a branch or a loop
  // may. A write then puts in doubt every tensor that it may reach, and reading those declines.
  void entangle(TensorId tensor, TensorId source);
  void put_in_doubt(TensorId tensor);
  bool may_share(TensorId a, TensorId b) const;
  // The nearest bases from before the snapshot that any of `tensors` may share memory with.
  std::set<TensorId> older_sources(const std::set<TensorId>& tensors,
                                   const Snapshot& snapshot) const;

 private:
  using Index = uint32_t;  // of an entry
  using Indices = std::vector<Index>;

  struct Entry {
    TensorId name{};  // an id that is bound to this entry
    Index base = 0;
    Index parent = 0;  // itself for a base
    ViewStep step;
    Dim gaps;
    Value value;
    uint64_t version = 0;  // a base's last write; for a view, the base's when `value` was made
    Layout layout;
    // The rest is only for a base.
    bool in_doubt = false;
    bool is_swept = false;  // what a write could reach by way of it is in doubt already
    bool is_usually_written = false;
    OriginPtr doubted_by;
    Indices sources, dependents;
  };
  struct Change {
    Index entry;
    Value value;
    uint64_t version;
    bool in_doubt;
    bool is_write;  // and not a view that caught up with its base
  };

  Index index_of(TensorId tensor) const { return entry_of_.at(static_cast<size_t>(tensor)); }
  Index base_index(TensorId tensor) const { return entries_[index_of(tensor)].base; }
  TensorId new_name(Index index);
  void rename(TensorId tensor, Index index);
  Value refresh(Index index);
  void set(Index index, Value value, uint64_t version, bool is_write);
  Values written_values(const Indices& path, Value value);
  void doubt(Index base);
  void doubt_sharers(Index base);
  std::set<Index> with_sources(Indices bases, size_t first_to_follow) const;
  void spend(size_t steps);

  std::vector<Entry> entries_;
  Indices entry_of_;  // by TensorId
  std::map<TensorId, std::vector<TensorId>> twins_;
  std::vector<Change> changes_;
  uint64_t clock_ = 0;
  size_t steps_ = 0;
};

}  // namespace opcast
