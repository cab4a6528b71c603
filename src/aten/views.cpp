#include "aten/views.h"

#include <algorithm>
#include <map>
#include <utility>

#include "aten/rule.h"

namespace opcast {
namespace {

// The view has the parent's elements in the parent's order.
bool keeps_order(const ViewStep& step) {
  if (step.schema != nullptr && step.schema->overload == "dtype") return false;
  return step.schema == nullptr || reshapes_or_copies(*step.schema) ||
         is_one_of(*step.schema, {"view", "view_as", "unflatten", "squeeze", "unsqueeze", "alias",
                                  "detach", "contiguous", "_unsafe_view", "_reshape_alias",
                                  "atleast_1d", "atleast_2d", "atleast_3d"});
}

Call call_on(const ViewStep& step, Value parent) {
  Args arguments = step.arguments;
  arguments.front() = parent;
  return {parent.builder(), *step.schema, std::move(arguments)};
}

// The axis of the parent that each axis of the view is, for a view that only reorders axes.
std::optional<Ints> axis_order(const Call& call, int64_t rank) {
  Ints order = axis_range(0, rank);
  if (!is_one_of(call.schema(), {"t", "numpy_T", "matrix_H", "mT", "mH", "adjoint", "transpose",
                                 "swapaxes", "swapdims", "permute", "movedim", "moveaxis"}))
    return std::nullopt;
  if (rank < 2) return order;
  if (is_one_of(call.schema(), {"t", "numpy_T", "matrix_H"}))
    return Ints(order.rbegin(), order.rend());
  if (is_one_of(call.schema(), {"mT", "mH", "adjoint"})) {
    std::swap(order[rank - 2], order[rank - 1]);
    return order;
  }
  if (is_one_of(call.schema(), {"transpose", "swapaxes", "swapdims"})) {
    std::swap(order[wrap_axis(call.at(1).integer(), rank)],
              order[wrap_axis(call.at(2).integer(), rank)]);
    return order;
  }
  if (is_one_of(call.schema(), {"permute"})) {
    order = call.at(1).ints();
    require(std::ssize(order) == rank, "the permutation does not have one entry for each axis");
    for (int64_t& axis : order) axis = wrap_axis(axis, rank);
    return order;
  }
  const Ints sources = call["source"].ints();
  const Ints destinations = call["destination"].ints();
  std::map<int64_t, int64_t> moved;
  for (size_t i = 0; i < std::min(sources.size(), destinations.size()); ++i) {
    const int64_t source = wrap_axis(sources[i], rank);
    require(moved.emplace(wrap_axis(destinations[i], rank), source).second &&
                std::erase(order, source) == 1,
            "an axis is repeated");
  }
  for (const auto& [destination, source] : moved) order.insert(order.begin() + destination, source);
  return order;
}

Layout expanded_layout(const Dims& shape, const Layout& layout, const Dims& result) {
  Ints sources;
  Dims steps;
  for (int64_t axis = 0; axis < std::ssize(result); ++axis) {
    const int64_t source = axis - (std::ssize(result) - std::ssize(shape));
    const Dim size = source < 0 ? 1 : shape[source];
    const bool is_kept = size == result[axis] || known_different(size, 1);
    if (!is_kept && size.range().high > 1)
      return {.overlapping = axis_range(0, std::ssize(result))};
    sources.push_back(is_kept ? std::max<int64_t>(source, -1) : -1);
    steps.emplace_back(is_kept ? 1 : 0);
  }
  return derived_layout(shape, layout, result, sources, steps);
}

Layout diagonal_layout(const Call& call, const Layout& layout, const Dims& result) {
  const Value parent = call.self();
  int64_t outer = call.axis("dim1", parent);
  int64_t inner = call.axis("dim2", parent);
  if (layout.order &&
      std::ranges::find(*layout.order, inner) < std::ranges::find(*layout.order, outer))
    std::swap(outer, inner);
  Ints sources = axis_range(0, parent.rank());
  std::erase_if(sources, [&](int64_t axis) { return axis == outer || axis == inner; });
  sources.push_back(outer);
  Layout sparse = layout;
  sparse.sparse_strides = layout.strides(parent.shape());
  sparse.is_dense = false;
  if (std::optional<Dims>& strides = sparse.sparse_strides)
    (*strides)[outer] = (*strides)[outer] + (*strides)[inner];
  if (layout.may_overlap(parent.shape())) sparse.overlapping = axis_range(0, parent.rank());
  return derived_layout(parent.shape(), sparse, result, sources, Dims(result.size(), 1));
}

Layout unfolded_layout(const Call& call, const Layout& layout, const Dims& result) {
  const Value parent = call.self();
  const int64_t axis = call.axis("dimension", parent);
  const int64_t last = parent.rank();
  require(std::ssize(result) == last + 1, "it has another rank than PyTorch gives");
  const Dim step = call["step"].dim();
  const bool windows_meet = !known_le(result.back(), step) && result[axis].range().high > 1;
  Layout view = {.overlapping = layout.overlapping};
  if (layout.may_overlap(parent.shape())) {
    view.overlapping = axis_range(0, last + 1);
  } else {
    view.overlapping = windows_meet ? Ints{axis, last} : Ints();
  }
  view.sparse_strides = layout.strides(parent.shape());
  if (std::optional<Dims>& strides = view.sparse_strides) {
    strides->push_back((*strides)[axis]);
    (*strides)[axis] = (*strides)[axis] * step;
  }
  if (layout.order && !view.may_overlap(result)) {
    Ints& order = view.order.emplace(*layout.order);
    const auto place = std::ranges::find(order, axis);
    if (place != order.end()) order.insert(place + 1, last);
  }
  return view;
}

Layout as_strided_layout(const Call& call, const Dims& result) {
  const Dims strides = call["stride"].dims();
  require(strides.size() == result.size(), "size and stride differ in length");
  Layout view = {.sparse_strides = strides, .overlapping = axis_range(0, std::ssize(result))};
  if (!is_static(strides) || !is_static(result)) return view;
  const Layout sorted = Layout::recorded(result, static_values(strides));
  Dim reach = 0;
  const Ints order = sorted.order.value_or(Ints());
  for (auto place = order.rbegin(); place != order.rend(); ++place) {
    const int64_t axis = *place;
    if (result[axis] != 1 && !known_lt(reach, strides[axis])) return view;
    reach = reach + (result[axis] - 1) * strides[axis];
  }
  return sorted;
}

std::optional<Layout> known_view_layout(const ViewStep& step, const Layout& layout, Value view) {
  const Value parent = step.arguments.front().tensor();
  const Dims& shape = parent.shape();
  const Dims& result = view.shape();
  if (keeps_order(step)) return reshaped_layout(shape, layout, result, false).layout;
  const Call call = call_on(step, parent);
  const Schema& schema = call.schema();
  if (is_one_of(schema, {"expand", "expand_as", "broadcast_to"}))
    return expanded_layout(shape, layout, result);
  if (is_one_of(schema, {"as_strided"})) return as_strided_layout(call, result);
  if (shape.empty()) return Layout::contiguous(view.rank());
  if (is_one_of(schema, {"diagonal", "linalg_diagonal"}))
    return diagonal_layout(call, layout, result);
  if (is_one_of(schema, {"unfold"})) return unfolded_layout(call, layout, result);

  Ints sources = axis_range(0, parent.rank());
  Dims steps(shape.size(), 1);
  if (const std::optional<Ints> order = axis_order(call, parent.rank())) {
    sources = *order;
  } else if (is_one_of(schema, {"select", "unbind"})) {
    sources.erase(sources.begin() + call.axis("dim", parent));
  } else if (is_one_of(schema, {"slice"})) {
    steps[call.axis("dim", parent)] = call["step"].dim();
  } else if (!is_one_of(schema, {"narrow", "split", "split_with_sizes", "chunk", "tensor_split",
                                 "vsplit", "hsplit", "dsplit", "unsafe_split", "unsafe_chunk",
                                 "unsafe_split_with_sizes", "conj", "_conj"})) {
    return std::nullopt;
  }
  return derived_layout(shape, layout, result, sources, steps);
}

Value has_changed(Value updated, Value before) {
  const Value differs = not_equal(updated, before);
  if (!is_float(updated.dtype())) return differs;
  return logical_and(differs, logical_not(logical_and(is_nan(updated), is_nan(before))));
}

Value complex_part(Value z, int64_t index) { return z ? select(as_pairs(z), -1, index) : z; }

}  // namespace

bool is_one_of(const Schema& schema, std::initializer_list<std::string_view> names) {
  return schema.name.starts_with("aten::") &&
         std::ranges::find(names, std::string_view(schema.name).substr(6)) != names.end();
}

bool reshapes_or_copies(const Schema& schema) {
  return is_one_of(schema, {"reshape", "reshape_as", "flatten", "ravel"});
}

Value apply_view(const ViewStep& step, Value parent) {
  if (step.schema == nullptr) return parent;
  const Arg result = apply_rule(call_on(step, parent));
  return step.item ? result.items().at(*step.item).tensor() : result.tensor();
}

bool may_overlap(const ViewStep& step) {
  return step.schema != nullptr &&
         is_one_of(*step.schema, {"expand", "expand_as", "broadcast_to", "unfold", "as_strided"});
}

Value write_through_view(const ViewStep& step, Value parent, Value updated) {
  if (step.schema == nullptr) return updated;
  const Call call = call_on(step, parent);
  if (is_one_of(call.schema(), {"view_as_real"})) return as_complex(updated);
  if (is_one_of(call.schema(), {"view_as_complex"})) return as_pairs(updated);
  if (is_complex(parent.dtype())) {
    Values parts = {complex_part(parent, 0), complex_part(parent, 1)};
    if (is_one_of(call.schema(), {"real", "imag"})) {
      parts[is_one_of(call.schema(), {"real"}) ? 0 : 1] = updated;
    } else {
      require(!is_one_of(call.schema(), {"conj", "_conj", "mH", "matrix_H", "adjoint"}),
              "it writes through a conjugated view", "call .resolve_conj() first");
      for (const int64_t i : {0, 1})
        parts[i] = write_through_view(step, parts[i], complex_part(updated, i));
    }
    return as_complex(stack(parts, -1));
  }
  if (call.schema().full_name() == "aten::view.dtype")
    return call.call("view.dtype", {updated, parent.dtype()});
  require(parent.dtype() == updated.dtype(),
          "it writes through a view that has another dtype than its base");
  if (keeps_order(step)) return call.call("reshape", {updated, parent.shape()});
  if (const std::optional<Ints> order = axis_order(call, parent.rank())) {
    Ints inverse(order->size());
    for (size_t i = 0; i < inverse.size(); ++i) inverse[(*order)[i]] = static_cast<int64_t>(i);
    return call.call("permute", {updated, inverse});
  }
  if (is_one_of(call.schema(), {"slice"})) {
    return call.call("slice_scatter",
                     {parent, updated, call["dim"], call["start"], call["end"], call["step"]});
  }
  if (is_one_of(call.schema(), {"select"}))
    return call.call("select_scatter", {parent, updated, call["dim"], call["index"]});
  if (is_one_of(call.schema(), {"unbind"})) {
    return call.call("select_scatter",
                     {parent, updated, call["dim"], static_cast<int64_t>(step.item.value_or(0))});
  }
  return write_by_position({&step}, parent, updated, {});
}

// The views, applied to the elements' positions, say where each element came from.
Value write_by_position(const std::vector<const ViewStep*>& steps, Value parent, Value updated,
                        Value before) {
  for (const ViewStep* step : steps) {
    require(step->schema == nullptr ||
                (step->schema->overload != "dtype" &&
                 !is_one_of(*step->schema, {"real", "imag", "view_as_real", "view_as_complex",
                                            "conj", "_conj", "mH", "matrix_H", "adjoint"})) ||
                (!is_complex(parent.dtype()) && parent.dtype() == updated.dtype()),
            "it writes through a view that both overlaps and reinterprets its elements",
            "call .clone() on the view before changing it");
  }
  if (is_complex(parent.dtype())) {
    Values parts;
    for (const int64_t i : {0, 1}) {
      parts.push_back(write_by_position(steps, complex_part(parent, i), complex_part(updated, i),
                                        complex_part(before, i)));
    }
    return as_complex(stack(parts, -1));
  }
  Builder& b = parent.builder();
  const Dim count = parent.numel();
  Value positions = reshape(iota(b, count), parent.shape());
  for (const ViewStep* step : steps) positions = apply_view(*step, positions);
  Value elements = flatten(parent);
  if (before) {
    // What has not changed is sent to a spare element.
    positions = where(has_changed(updated, before), positions, count);
    elements = concat({elements, full(b, {1}, 0, parent.dtype())}, 0);
  }
  elements = scatter_elements(elements, flatten(positions), flatten(updated), 0);
  return reshape(narrow(elements, 0, 0, count), parent.shape());
}

Layout view_layout(const ViewStep& step, const Layout& layout, Value view) {
  if (step.schema == nullptr) return layout;
  try {
    if (std::optional<Layout> known = known_view_layout(step, layout, view)) return *known;
  } catch (const Declined&) {
    // The call is one that was left to PyTorch, or its strides are too complex to follow.
    return {.overlapping = axis_range(0, view.rank())};
  }
  const bool keeps_density = step.schema->overload == "dtype" ||
                             is_one_of(*step.schema, {"view_as_real", "view_as_complex"});
  if (keeps_density && layout.is_row_major()) return Layout::contiguous(view.rank());
  return {.overlapping = layout.overlapping.empty() ? Ints() : axis_range(0, view.rank())};
}

}  // namespace opcast
