#include "aten/memory.h"

#include <algorithm>
#include <utility>

#include "aten/promotion.h"
#include "builder/ops.h"
#include "support/work_limit.h"

namespace opcast {
namespace {

// Many writes through one long chain of views would otherwise take time without limit.
constexpr size_t kMostSteps = work_limit(1'000'000);

Value view_or_copy(const Dim& gaps, Value if_view, Value if_copy) {
  if (gaps == 0 || if_view == if_copy) return if_view;
  if (is_complex(if_view.dtype()))
    return as_complex(view_or_copy(gaps, as_pairs(if_view), as_pairs(if_copy)));
  const Value is_view = equal(if_view.builder().size(gaps), 0);
  return emit(Op::Where, {is_view, if_view, if_copy}, {}, if_copy.type());
}

[[noreturn]] void decline_doubted(const Origin* write) {
  const bool is_located = write != nullptr && !write->file.empty();
  decline(
      cat("it reads a tensor that may or may not share memory with one that was changed in place",
          is_located ? cat(" at ", write->file, ":", write->line) : ""),
      "call .clone() on the tensor before changing it, or use .view() if they should share memory");
}

bool may_repeat_elements(const Dims& shape, const Layout& layout) {
  return !layout.order || layout.order->size() < shape.size() || layout.may_overlap(shape);
}

}  // namespace

TensorId Memory::new_name(Index index) {
  entry_of_.push_back(index);
  return static_cast<TensorId>(entry_of_.size() - 1);
}

TensorId Memory::allocate(Value value, const Ints& example_strides) {
  return allocate(value, Layout::recorded(value.shape(), example_strides));
}

TensorId Memory::allocate(Value value, Layout layout) {
  const auto index = static_cast<Index>(entries_.size());
  entries_.push_back({.name = new_name(index),
                      .base = index,
                      .parent = index,
                      .value = value,
                      .layout = std::move(layout)});
  return entries_.back().name;
}

TensorId Memory::add_view(TensorId parent, ViewStep step, Value value, Layout layout,
                          const Dim& gaps) {
  const TensorId view = allocate(value, std::move(layout));
  Entry& entry = entries_.back();
  entry.parent = index_of(parent);
  entry.base = entries_[entry.parent].base;
  entry.version = entries_[entry.base].version;
  entry.step = std::move(step);
  entry.gaps = gaps;
  return view;
}

void Memory::rename(TensorId tensor, Index index) {
  const Index old = index_of(tensor);
  if (entries_[old].name == tensor) entries_[old].name = new_name(old);
  entry_of_[static_cast<size_t>(tensor)] = index;
}

void Memory::rebind(TensorId tensor, TensorId other) {
  if (tensor == other) return;
  doubt_sharers(base_index(tensor));
  for (std::vector<TensorId> pending = {tensor}; !pending.empty();) {
    const TensorId twin = pending.back();
    pending.pop_back();
    const auto found = twins_.extract(twin);
    if (!found) continue;
    pending.insert(pending.end(), found.mapped().begin(), found.mapped().end());
    if (twin == tensor) continue;
    rename(twin, index_of(allocate(entries_[index_of(twin)].value)));
    doubt(static_cast<Index>(entries_.size() - 1));
  }
  rename(tensor, index_of(other));
}

TensorId Memory::duplicate(TensorId tensor) { return new_name(index_of(tensor)); }

void Memory::mark_twins(TensorId tensor, TensorId other) {
  twins_[tensor].push_back(other);
  twins_[other].push_back(tensor);
}

void Memory::spend(size_t steps) {
  steps_ += steps;
  if (steps_ <= kMostSteps) return;
  throw UnsupportedError(
      {{entries_.back().value.builder().origin(), "",
        cat("following its writes through views takes over ", kMostSteps, " steps"),
        "call .clone() now and then in a long chain of views"}});
}

void Memory::set(Index index, Value value, uint64_t version, bool is_write) {
  Entry& entry = entries_[index];
  changes_.push_back({index, std::exchange(entry.value, value),
                      std::exchange(entry.version, version), entry.in_doubt, is_write});
}

Value Memory::refresh(Index index) {
  const Entry& base = entries_[entries_[index].base];
  if (base.in_doubt) decline_doubted(base.doubted_by.get());
  Indices stale;
  for (Index i = index; entries_[i].version != base.version; i = entries_[i].parent)
    stale.push_back(i);
  spend(stale.size());
  for (auto i = stale.rbegin(); i != stale.rend(); ++i) {
    const Entry& entry = entries_[*i];
    const Value viewed = apply_view(entry.step, entries_[entry.parent].value);
    set(*i, view_or_copy(entry.gaps, viewed, entry.value), base.version, false);
  }
  return entries_[index].value;
}

Value Memory::read(TensorId tensor) { return refresh(index_of(tensor)); }

// What each tensor on the path from a view to its base holds once the view holds `value`.
Values Memory::written_values(const Indices& path, Value value) {
  Values values = {value};
  std::vector<const ViewStep*> steps;
  Dim gaps = 0;
  for (size_t i = 0; i + 1 < path.size(); ++i) {
    const Entry& entry = entries_[path[i]];
    const Value parent = refresh(entry.parent);
    steps.push_back(&entry.step);
    gaps = gaps + entry.gaps;
    if (!may_overlap(entry.step)) {
      values.push_back(
          view_or_copy(entry.gaps, write_through_view(entry.step, parent, values.back()), parent));
      continue;
    }
    // The view's other copies of an element still have its old value, so only what was written
    // goes back.
    spend(steps.size());
    const Layout& layout = entries_[path.front()].layout;
    const Value before = may_repeat_elements(value.shape(), layout) ? refresh(path[0]) : Value();
    values.push_back(view_or_copy(
        gaps, write_by_position({steps.rbegin(), steps.rend()}, parent, value, before), parent));
  }
  return values;
}

void Memory::write(TensorId tensor, Value value) {
  Indices path = {index_of(tensor)};
  while (entries_[path.back()].parent != path.back()) path.push_back(entries_[path.back()].parent);
  spend(path.size() - 1);
  const Values values = written_values(path, value);
  // A view whose elements overlap must be read again from its base, and so must its own views.
  uint64_t version = ++clock_;
  bool is_usual = true;
  for (size_t i = path.size(); i-- > 0;) {
    const Entry& entry = entries_[path[i]];
    if (may_overlap(entry.step)) version = ++clock_;
    is_usual = is_usual && usually_closes(entry.gaps);
    set(path[i], values[i], version, entry.parent == path[i] || entry.gaps != 0);
  }
  if (is_usual) entries_[path.back()].is_usually_written = true;
  doubt_sharers(path.back());
}

void Memory::entangle(TensorId tensor, TensorId source) {
  const Index base = base_index(tensor);
  const Index other = base_index(source);
  if (base == other) return;
  entries_[base].sources.push_back(other);
  entries_[other].dependents.push_back(base);
  for (Indices pending = {other}; !pending.empty();) {
    Entry& entry = entries_[pending.back()];
    pending.pop_back();
    if (std::exchange(entry.is_swept, false))
      pending.insert(pending.end(), entry.sources.begin(), entry.sources.end());
  }
}

void Memory::doubt(Index base) {
  Entry& entry = entries_[base];
  set(base, entry.value, entry.version, !entry.in_doubt);
  if (!std::exchange(entry.in_doubt, true)) entry.doubted_by = entry.value.builder().origin();
}

// Two tensors may share memory if they have a source in common, however far back. So this goes up
// to every source, and from those down to everything else that came from them.
void Memory::doubt_sharers(Index base) {
  Indices reached = {base};
  for (const auto links : {&Entry::sources, &Entry::dependents}) {
    for (size_t i = 0; i < reached.size(); ++i) {
      for (const Index next : entries_[reached[i]].*links) {
        if (next == base || std::exchange(entries_[next].is_swept, true)) continue;
        doubt(next);
        reached.push_back(next);
      }
    }
  }
}

void Memory::put_in_doubt(TensorId tensor) { doubt(base_index(tensor)); }

std::set<Memory::Index> Memory::with_sources(Indices bases, size_t first_to_follow) const {
  std::set<Index> found;
  while (!bases.empty()) {
    const Index base = bases.back();
    bases.pop_back();
    if (found.insert(base).second && base >= first_to_follow)
      bases.insert(bases.end(), entries_[base].sources.begin(), entries_[base].sources.end());
  }
  return found;
}

bool Memory::may_share(TensorId a, TensorId b) const {
  const std::set<Index> first = with_sources({base_index(a)}, 0);
  return std::ranges::any_of(with_sources({base_index(b)}, 0),
                             [&](Index base) { return first.contains(base); });
}

std::set<TensorId> Memory::older_sources(const std::set<TensorId>& tensors,
                                         const Snapshot& snapshot) const {
  Indices bases;
  for (const TensorId tensor : tensors) bases.push_back(base_index(tensor));
  std::set<TensorId> older;
  for (const Index base : with_sources(std::move(bases), snapshot.tensors)) {
    if (base < snapshot.tensors) older.insert(entries_[base].name);
  }
  return older;
}

const Type& Memory::type_of(TensorId tensor) const {
  return entries_[index_of(tensor)].value.type();
}

const Layout& Memory::layout(TensorId tensor) const { return entries_[index_of(tensor)].layout; }

TensorId Memory::base_of(TensorId tensor) const { return entries_[base_index(tensor)].name; }

bool Memory::is_usually_written(TensorId tensor) const {
  return entries_[base_index(tensor)].is_usually_written;
}

Memory::Snapshot Memory::snapshot() const { return {changes_.size(), entries_.size()}; }

std::vector<TensorId> Memory::written_since(const Snapshot& snapshot) const {
  std::set<Index> owners;
  for (size_t i = snapshot.writes; i < changes_.size(); ++i) {
    if (changes_[i].is_write && changes_[i].entry < snapshot.tensors)
      owners.insert(changes_[i].entry);
  }
  std::vector<TensorId> names;
  names.reserve(owners.size());
  for (const Index owner : owners) names.push_back(entries_[owner].name);
  return names;
}

bool Memory::is_newer(TensorId tensor, const Snapshot& snapshot) const {
  return base_index(tensor) >= snapshot.tensors;
}

void Memory::restore(const Snapshot& snapshot) {
  for (; changes_.size() > snapshot.writes; changes_.pop_back()) {
    const Change& change = changes_.back();
    if (change.entry >= snapshot.tensors) continue;
    Entry& entry = entries_[change.entry];
    entry.value = change.value;
    entry.version = change.version;
    entry.in_doubt = change.in_doubt;
    entry.is_swept = false;
  }
  // A newer view of an older tensor may hold a value of the region that has ended.
  for (size_t i = snapshot.tensors; i < entries_.size(); ++i) {
    if (entries_[i].base < snapshot.tensors) entries_[i].version = ++clock_;
  }
}

}  // namespace opcast
