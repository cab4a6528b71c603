#include "aten/layout.h"

#include <algorithm>
#include <utility>

#include "builder/ops.h"

namespace opcast {
namespace {

Dims dense_strides(const Dims& shape, const Ints& order) {
  Dims strides(shape.size(), 0);
  Dim step = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = step;
    step = step * shape[*axis];
  }
  return strides;
}

bool has(const Ints& axes, int64_t axis) { return std::ranges::find(axes, axis) != axes.end(); }

// The axes whose size is not always 1.
Ints long_axes(const Dims& shape, Ints axes) {
  std::erase_if(axes, [&](int64_t axis) { return shape[axis].range().high <= 1; });
  return axes;
}

Ints long_axes(const Dims& shape) { return long_axes(shape, axis_range(0, std::ssize(shape))); }

// Builds the answers that `Gaps` describes, for one tensor. A sum of them is their conjunction.
class Questions {
 public:
  explicit Questions(const Dims& shape) : shape_(shape) {}

  Dim equal(const Dim& a, const Dim& b) const {
    const Dim difference = a - b;
    if (difference.is_static()) return difference == 0 ? 0 : 1;
    const Dim simplified = given_elements(difference, shape_);
    if (const std::optional<bool> known = decide_equal(simplified, 0)) return *known ? 0 : 1;
    // A stride times a size is that stride only where the size is 1.
    for (const Dim& size : shape_) {
      if (a == b * size || b == a * size) return equal_to_one(size);
    }
    return max(difference, -difference);
  }

  Dim is_one(int64_t axis) const { return equal_to_one(shape_[axis]); }

  static Dim any_of(const Dims& answers) {
    if (std::ranges::count(answers, Dim(0)) > 0) return 0;
    std::optional<Dim> least;
    for (const Dim& answer : answers) {
      if (!answer.is_static()) least = least ? min(*least, answer) : answer;
    }
    return least.value_or(1);
  }

  static Dim both(const Dim& a, const Dim& b) { return never(a) || never(b) ? 1 : a + b; }
  static bool never(const Dim& answer) { return answer.is_static() && answer != 0; }

 private:
  Dim equal_to_one(const Dim& size) const {
    const std::optional<bool> known = decide_equal(given_elements(size, shape_), 1);
    return known ? Dim(*known ? 0 : 1) : max(size - 1, 0);
  }

  const Dims& shape_;
};

// Axes before a reshape and after it that hold the same elements, without those of size 1.
struct Group {
  Ints from, to;
};

std::vector<Group> groups_of(const Dims& shape, const Dims& result) {
  Ints from = long_axes(shape);
  Ints to = long_axes(result);
  std::vector<Group> leading;
  while (from.size() > 1 && to.size() > 1 && shape[from.front()] == result[to.front()]) {
    leading.push_back({{from.front()}, {to.front()}});
    from.erase(from.begin());
    to.erase(to.begin());
  }
  std::vector<Group> groups;
  const auto split_off = [&] {
    Dim inner = 1;
    for (auto i = std::ssize(from) - 1; i > 0; --i) {
      inner = inner * shape[from[i]];
      Dim cut = 1;
      for (auto k = std::ssize(to) - 1; k > 0; --k) {
        cut = cut * result[to[k]];
        if (cut != inner) continue;
        groups.push_back({{from.begin() + i, from.end()}, {to.begin() + k, to.end()}});
        from.resize(i);
        to.resize(k);
        return true;
      }
    }
    return false;
  };
  while (split_off()) continue;
  groups.push_back({std::move(from), std::move(to)});
  groups.insert(groups.end(), leading.rbegin(), leading.rend());
  std::ranges::reverse(groups);
  return groups;
}

// Two axes with only axes of size 1 between them must follow each other in memory, unless the new
// shape has a boundary between them too.
Dim merge_gaps(const Dims& shape, const Dims& strides, const Dims& result, const Group& group) {
  const Questions ask(shape);
  Dim gaps = 0;
  Dim inner = 1;
  for (size_t j = group.from.size(); j-- > 1;) {
    const int64_t next = group.from[j];
    inner = inner * shape[next];
    Dims excuses = {ask.is_one(next)};
    Dim cut = 1;
    for (size_t k = group.to.size(); k-- > 1;) {
      cut = cut * result[group.to[k]];
      excuses.push_back(ask.equal(cut, inner));
    }
    for (size_t i = j; i-- > 0;) {
      const int64_t axis = group.from[i];
      const Dim is_one = ask.is_one(axis);
      Dims ways = excuses;
      ways.push_back(is_one);
      ways.push_back(ask.equal(strides[axis], strides[next] * shape[next]));
      gaps = Questions::both(gaps, Questions::any_of(ways));
      if (Questions::never(is_one)) break;
      excuses.push_back(1 - min(is_one, 1));
    }
  }
  return gaps;
}

bool follow_each_other(const Dims& shape, const Dims& strides, const Ints& axes) {
  return std::ranges::adjacent_find(axes, [&](int64_t outer, int64_t inner) {
           return strides[outer] != strides[inner] * shape[inner];
         }) == axes.end();
}

Dim chosen(const Dim& gaps, const Dim& if_none, const Dim& otherwise) {
  return if_none + min(gaps, 1) * (otherwise - if_none);
}

// In a view, a group steps as its innermost axis does whose size is not 1.
Dims view_strides(const Dims& shape, const Dims& strides, const Dims& result,
                  const std::vector<Group>& groups) {
  const Questions ask(shape);
  Dims viewed(result.size(), 1);
  for (const Group& group : groups) {
    Dim step = group.from.empty() ? 1 : strides[group.from.back()];
    if (!follow_each_other(shape, strides, group.from)) {
      step = strides[group.from.front()];
      for (const int64_t axis : group.from) step = chosen(ask.is_one(axis), step, strides[axis]);
    }
    for (auto axis = group.to.rbegin(); axis != group.to.rend(); ++axis) {
      viewed[*axis] = step;
      step = step * result[*axis];
    }
  }
  return viewed;
}

// An axis of size 1 goes just outside the axis after it, as in PyTorch.
void place_short_axes(Ints& order, const Dims& shape, const Ints& left_out) {
  for (auto axis = std::ssize(shape); axis-- > 0;) {
    if (!has(order, axis) && !has(left_out, axis))
      order.insert(std::ranges::find(order, axis + 1), axis);
  }
}

Ints view_order(const Ints& order, const Dims& result, const std::vector<Group>& groups) {
  Ints viewed;
  for (const int64_t axis : order) {
    for (const Group& group : groups) {
      if (!group.from.empty() && group.from.back() == axis)
        viewed.insert(viewed.end(), group.to.begin(), group.to.end());
    }
  }
  place_short_axes(viewed, result, long_axes(result));
  return viewed;
}

// Tries each choice of axes that are 1. If every choice that allows a view also leaves the others
// in their usual order, the result is contiguous whether it is a view or a copy.
bool views_are_contiguous(const Dims& shape, const Ints& order, const std::vector<Group>& groups) {
  constexpr size_t kMostChoices = 6;
  const Questions ask(shape);
  Ints open = long_axes(shape);
  std::erase_if(open, [&](int64_t axis) { return Questions::never(ask.is_one(axis)); });
  if (open.size() > kMostChoices) return false;
  for (size_t choice = 0; choice < size_t{1} << open.size(); ++choice) {
    const auto remaining = [&](Ints axes) {
      for (size_t i = 0; i < open.size(); ++i) {
        if ((choice >> i & 1U) != 0) std::erase(axes, open[i]);
      }
      return axes;
    };
    const Ints in_memory = remaining(long_axes(shape, order));
    const auto can_merge = [&](const Group& group) {
      const Ints axes = remaining(group.from);
      return axes.empty() || !std::ranges::search(in_memory, axes).empty();
    };
    if (!std::ranges::is_sorted(in_memory) && std::ranges::all_of(groups, can_merge)) return false;
  }
  return true;
}

Reshaped reshaped_by_strides(const Dims& shape, const Layout& layout, const Dims& strides,
                             const Dims& result, bool may_copy) {
  const std::vector<Group> groups = groups_of(shape, result);
  Dim gaps = 0;
  bool is_regular = true;
  bool has_strides = true;
  for (const Group& group : groups) {
    if (follow_each_other(shape, strides, group.from)) continue;
    is_regular = false;
    has_strides = has_strides && group.to.size() <= 1;
    gaps = Questions::both(gaps, merge_gaps(shape, strides, result, group));
  }
  const Layout copy = Layout::contiguous(std::ssize(result));
  if (Questions::never(gaps)) return {gaps, copy};
  if (!has_strides) return {gaps, {}};
  if (!is_regular && layout.is_dense && views_are_contiguous(shape, *layout.order, groups))
    return {gaps, copy};

  Layout view;
  if (layout.order && is_regular) view.order = view_order(*layout.order, result, groups);
  view.is_dense = layout.is_dense && is_regular;
  if (view.is_dense) return {gaps, view};
  Dims viewed = view_strides(shape, strides, result, groups);
  if (!is_regular && may_copy) {
    const Dims copied = dense_strides(result, *copy.order);
    for (size_t i = 0; i < viewed.size(); ++i) viewed[i] = chosen(gaps, viewed[i], copied[i]);
  }
  if (!is_regular && layout.order && std::ranges::is_sorted(long_axes(shape, *layout.order)))
    view.order = copy.order;
  view.sparse_strides = std::move(viewed);
  return {gaps, view};
}

}  // namespace

Layout Layout::dense(Ints order) { return {.order = std::move(order), .is_dense = true}; }

Layout Layout::contiguous(int64_t rank) { return dense(axis_range(0, rank)); }

Layout Layout::recorded(const Dims& shape, const Ints& strides) {
  if (strides.size() != shape.size()) return {};
  Dims sizes;
  for (const Dim& size : shape) {
    if (size.example().value_or(0) < (size.is_static() ? 1 : 2)) return {};
    sizes.emplace_back(size.example().value_or(0));
  }
  Ints order = axis_range(0, std::ssize(shape));
  std::erase_if(order, [&](int64_t axis) { return strides[axis] == 0 && sizes[axis] != 1; });
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
    return std::pair(strides[a], sizes[a] != 1) > std::pair(strides[b], sizes[b] != 1);
  });
  const Dims dense = dense_strides(sizes, order);
  Layout layout = {.order = order};
  layout.is_dense = std::ranges::all_of(long_axes(sizes), [&](int64_t axis) {
    return has(order, axis) && dense[axis] == strides[axis];
  });
  if (!layout.is_dense && is_static(shape)) layout.sparse_strides = to_dims(strides);
  return layout;
}

std::optional<Dims> Layout::strides(const Dims& shape) const {
  return is_dense && order ? dense_strides(shape, *order) : sparse_strides;
}

bool Layout::is_row_major() const { return is_dense && order && std::ranges::is_sorted(*order); }

bool Layout::may_overlap(const Dims& shape) const {
  return long_axes(shape, overlapping).size() > 1;
}

Layout common_layout(const Layout& a, const Layout& b) {
  Layout common;
  if (a.order == b.order) common.order = a.order;
  common.is_dense = common.order && a.is_dense && b.is_dense;
  common.overlapping = a.overlapping;
  for (const int64_t axis : b.overlapping) {
    if (!has(common.overlapping, axis)) common.overlapping.push_back(axis);
  }
  return common;
}

Layout derived_layout(const Dims& shape, const Layout& layout, const Dims& result,
                      const Ints& sources, const Dims& steps) {
  require(sources.size() == result.size(), "it has another rank than PyTorch gives");
  Layout view;
  Ints repeated;
  for (int64_t axis = 0; axis < std::ssize(result); ++axis) {
    const int64_t source = sources[axis];
    if (steps[axis] == 0 || (source >= 0 && layout.order && !has(*layout.order, source)))
      repeated.push_back(axis);
    if (steps[axis] != 0 && has(layout.overlapping, source)) view.overlapping.push_back(axis);
  }
  bool keeps_density = layout.is_dense && repeated.empty();
  if (layout.order) {
    Ints& order = view.order.emplace();
    // Only the outermost axes can be cut, and only one of them to more than one element.
    bool is_inside = false;
    for (const int64_t source : *layout.order) {
      const auto axis = std::ranges::find(sources, source) - sources.begin();
      const bool stays = axis < std::ssize(sources) && !has(repeated, axis);
      if (stays) order.push_back(axis);
      const Dim size = stays ? result[axis] : 1;
      if ((is_inside && size != shape[source]) || (size != 1 && steps[axis] != 1))
        keeps_density = false;
      is_inside = is_inside || size.range().high > 1;
    }
    place_short_axes(order, result, repeated);
  }
  view.is_dense = keeps_density;
  if (const std::optional<Dims> strides = keeps_density ? std::nullopt : layout.strides(shape)) {
    Dims& viewed = view.sparse_strides.emplace();
    for (size_t i = 0; i < result.size(); ++i)
      viewed.push_back(sources[i] < 0 ? steps[i] : (*strides)[sources[i]] * steps[i]);
  }
  return view;
}

Gaps gaps_in(const Dims& shape, const Layout& layout, const Ints& order) {
  const Ints axes = long_axes(shape, order);
  if (axes.empty() || std::ranges::count(shape, Dim(0)) > 0) return 0;
  if (layout.is_dense && layout.order && long_axes(shape, *layout.order) == axes) return 0;
  const std::optional<Dims> strides = layout.strides(shape);
  if (!strides) return std::nullopt;
  const Dims wanted = dense_strides(shape, order);
  const Questions ask(shape);
  Dim gaps = 0;
  for (const int64_t axis : axes) {
    const Dim fits = ask.equal((*strides)[axis], wanted[axis]);
    if (fits != 0) gaps = Questions::both(gaps, Questions::any_of({ask.is_one(axis), fits}));
  }
  return gaps;
}

Gaps gaps_in(const Dims& shape, const Layout& layout) {
  return gaps_in(shape, layout, axis_range(0, std::ssize(shape)));
}

bool usually_closes(const Dim& gaps) {
  if (const std::optional<int64_t> example = gaps.example()) return *example == 0;
  const Dims symbols = gaps.symbols();
  return substitute(gaps, [&](const Dim& symbol) {
           constexpr int64_t kLarge = 840;
           return Dim(kLarge * (1 + (std::ranges::find(symbols, symbol) - symbols.begin())));
         }) == 0;
}

Reshaped reshaped_layout(const Dims& shape, const Layout& layout, const Dims& result,
                         bool may_copy) {
  if (shape == result) return {0, layout};
  if (layout.is_row_major() || std::ranges::count(shape, Dim(0)) > 0)
    return {0, Layout::contiguous(std::ssize(result))};
  Reshaped reshaped;
  if (const std::optional<Dims> strides = layout.strides(shape)) {
    reshaped = reshaped_by_strides(shape, layout, *strides, result, may_copy);
  } else if (std::ranges::all_of(groups_of(shape, result),
                                 [](const Group& group) { return group.from.size() <= 1; })) {
    reshaped.gaps = 0;
  }
  if (!may_copy) reshaped.gaps = 0;
  if (layout.may_overlap(shape) && !Questions::never(reshaped.gaps.value_or(0))) {
    reshaped.layout.order.reset();
    reshaped.layout.overlapping = axis_range(0, std::ssize(result));
  }
  return reshaped;
}

Dim given_elements(const Dim& size, const Dims& shape) {
  return substitute(size, [&](const Dim& symbol) {
    const auto vanishes_with_it = [&](const Dim& axis) {
      const auto zero = [&](const Dim& other) { return other == symbol ? Dim(0) : other; };
      try {
        return axis == symbol || (!axis.is_static() && substitute(axis, zero) == 0);
      } catch (const Declined&) {
        return false;  // The symbol is a divisor.
      }
    };
    const Interval range = symbol.range();
    if (range.low != 0 || range.high < 1 || std::ranges::none_of(shape, vanishes_with_it))
      return symbol;
    return Dim::symbol(*symbol.symbol_name(), {1, range.high}, symbol.example());
  });
}

}  // namespace opcast
