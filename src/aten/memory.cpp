#include "aten/memory.h"

#include <set>
#include <utility>

namespace opcast {

TensorId Memory::new_name(Index index) {
  entry_of_.push_back(index);
  return static_cast<TensorId>(entry_of_.size() - 1);
}

TensorId Memory::allocate(Value value, Ints example_strides) {
  const auto index = static_cast<Index>(entries_.size());
  if (example_strides.empty() && value.rank() == 1) example_strides = {1};
  entries_.push_back({.name = new_name(index),
                      .base = index,
                      .parent = index,
                      .value = value,
                      .strides = std::move(example_strides)});
  return entries_.back().name;
}

TensorId Memory::add_view(TensorId parent, ViewStep step, Value value, bool certain,
                          Ints example_strides) {
  const TensorId view = allocate(value);
  Entry& entry = entries_.back();
  entry.strides = std::move(example_strides);
  if (certain) {
    entry.parent = index_of(parent);
    entry.base = entries_[entry.parent].base;
    entry.version = entries_[entry.base].version;
    entry.step = std::move(step);
  } else {
    entangle(view, parent);
  }
  return view;
}

void Memory::rebind(TensorId tensor, TensorId other) {
  const Index old = index_of(tensor);
  if (entries_[old].name == tensor) entries_[old].name = new_name(old);
  entry_of_[static_cast<size_t>(tensor)] = index_of(other);
}

TensorId Memory::duplicate(TensorId tensor) { return new_name(index_of(tensor)); }

void Memory::set(Index index, Value value, uint64_t version) {
  Entry& entry = entries_[index];
  changes_.push_back({index, std::exchange(entry.value, value),
                      std::exchange(entry.version, version), entry.in_doubt});
}

Value Memory::refresh(Index index) {
  const Entry& base = entries_[entries_[index].base];
  require(
      !base.in_doubt,
      "it reads a tensor that may or may not share memory with one that was changed in place",
      "call .clone() on the tensor before changing it, or use .view() if they should share memory");
  std::vector<Index> stale;
  for (Index i = index; entries_[i].version != base.version; i = entries_[i].parent)
    stale.push_back(i);
  for (auto i = stale.rbegin(); i != stale.rend(); ++i) {
    set(*i, apply_view(entries_[*i].step, entries_[entries_[*i].parent].value), base.version);
  }
  return entries_[index].value;
}

Value Memory::read(TensorId tensor) { return refresh(index_of(tensor)); }

void Memory::write(TensorId tensor, Value value) {
  std::vector<std::pair<Index, Value>> updates = {{index_of(tensor), value}};
  for (Index i = index_of(tensor); entries_[i].parent != i; i = entries_[i].parent) {
    value = write_through_view(entries_[i].step, refresh(entries_[i].parent), value);
    updates.emplace_back(entries_[i].parent, value);
  }
  // A view whose elements overlap must be read again from its base.
  ++clock_;
  bool is_current = true;
  for (auto update = updates.rbegin(); update != updates.rend() && is_current; ++update) {
    is_current = !may_overlap(entries_[update->first].step);
    if (is_current) set(update->first, update->second, clock_);
  }
  for (const Index other : entries_[updates.back().first].entangled) {
    set(other, entries_[other].value, entries_[other].version);
    entries_[other].in_doubt = true;
  }
}

void Memory::entangle(TensorId tensor, TensorId other) {
  const Index base = entries_[index_of(tensor)].base;
  const Index other_base = entries_[index_of(other)].base;
  std::set<Index> partners = entries_[other_base].entangled;
  partners.insert(other_base);
  partners.erase(base);
  for (const Index partner : partners) {
    entries_[base].entangled.insert(partner);
    entries_[partner].entangled.insert(base);
  }
}

void Memory::put_in_doubt(TensorId tensor) {
  const Index base = entries_[index_of(tensor)].base;
  set(base, entries_[base].value, entries_[base].version);
  entries_[base].in_doubt = true;
}

const Type& Memory::type_of(TensorId tensor) const {
  return entries_[index_of(tensor)].value.type();
}

const Ints& Memory::example_strides(TensorId tensor) const {
  return entries_[index_of(tensor)].strides;
}

TensorId Memory::base_of(TensorId tensor) const {
  return entries_[entries_[index_of(tensor)].base].name;
}

Memory::Snapshot Memory::snapshot() const { return {changes_.size(), entries_.size()}; }

std::vector<TensorId> Memory::written_since(const Snapshot& snapshot) const {
  std::set<Index> bases;
  for (size_t i = snapshot.writes; i < changes_.size(); ++i) {
    const Index index = changes_[i].entry;
    if (index < snapshot.tensors && entries_[index].base == index) bases.insert(index);
  }
  std::vector<TensorId> names;
  names.reserve(bases.size());
  for (const Index base : bases) names.push_back(entries_[base].name);
  return names;
}

bool Memory::is_newer(TensorId tensor, const Snapshot& snapshot) const {
  return entries_[index_of(tensor)].base >= snapshot.tensors;
}

void Memory::restore(const Snapshot& snapshot) {
  for (; changes_.size() > snapshot.writes; changes_.pop_back()) {
    const Change& change = changes_.back();
    if (change.entry >= snapshot.tensors) continue;
    entries_[change.entry].value = change.value;
    entries_[change.entry].version = change.version;
    entries_[change.entry].in_doubt = change.in_doubt;
  }
  // A newer view of an older tensor may hold a value of the region that has ended.
  for (size_t i = snapshot.tensors; i < entries_.size(); ++i) {
    if (entries_[i].base < snapshot.tensors) entries_[i].version = ++clock_;
  }
}

}  // namespace opcast
