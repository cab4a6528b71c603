// Functionalisation: mutable, aliasing tensors kept as SSA values.
#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "aten/arg.h"
#include "aten/views.h"
#include "builder/builder.h"

namespace opcast {

// A tensor is a chain of views on a buffer, and a buffer holds one Value at a time. A write goes
// back through the chain, and a read after someone else's write replays it.
class Memory {
 public:
  // A tensor with a buffer of its own.
  TensorId allocate(Value value, Ints example_strides = {});
  // A view of `parent` that now holds `value`. If it is not `certain` to alias rather than copy,
  // a read that could tell the difference declines.
  TensorId add_view(TensorId parent, ViewStep step, Value value, bool certain,
                    Ints example_strides);
  // From now on `tensor` names what `other` does, as after an in-place transpose.
  void rebind(TensorId tensor, TensorId other);
  // Another name for the same tensor, which `rebind` of either leaves alone.
  TensorId duplicate(TensorId tensor);

  Value read(TensorId tensor);
  void write(TensorId tensor, Value value);

  const Type& type_of(TensorId tensor) const;
  // Empty if unknown.
  const Ints& example_strides(TensorId tensor) const;
  // The tensor that owns the buffer.
  TensorId base_of(TensorId tensor) const;

  // For control flow. Take a snapshot, build a region, ask what it wrote, `restore`, and then
  // `write` each of those bases with the result of the If or Loop.
  struct Snapshot {
    size_t writes, tensors;
  };
  Snapshot snapshot() const;
  // The bases that are older than the snapshot and were written since, in order of age.
  std::vector<TensorId> written_since(const Snapshot& snapshot) const;
  bool is_newer(TensorId tensor, const Snapshot& snapshot) const;  // by its base
  // Undoes the writes, and forgets the values that were computed for older tensors.
  void restore(const Snapshot& snapshot);

  // From now on, reading `tensor` declines once `other` is written, and the other way round. For
  // a result of a branch or a loop that may or may not be an older tensor.
  void entangle(TensorId tensor, TensorId other);
  // What such a write does to the tensor that it may have reached.
  void put_in_doubt(TensorId tensor);

 private:
  using Index = uint32_t;  // of an entry

  struct Entry {
    TensorId name{};  // an id that is bound to this entry
    Index base = 0;
    Index parent = 0;  // itself for a base
    ViewStep step;
    Value value;
    uint64_t version = 0;   // a base's last write; for a view, the base's when `value` was made
    bool in_doubt = false;  // of a base: an entangled tensor was written
    Ints strides;
    std::set<Index> entangled;
  };
  struct Change {
    Index entry;
    Value value;
    uint64_t version;
    bool in_doubt;
  };

  Index index_of(TensorId tensor) const { return entry_of_.at(static_cast<size_t>(tensor)); }
  TensorId new_name(Index index);
  Value refresh(Index index);
  void set(Index index, Value value, uint64_t version);

  std::vector<Entry> entries_;
  std::vector<Index> entry_of_;  // by TensorId
  std::vector<Change> changes_;
  uint64_t clock_ = 0;
};

}  // namespace opcast
