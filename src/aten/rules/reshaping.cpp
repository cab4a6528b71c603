// Views that keep every element: other shapes, other orders of the axes, and broadcasts.
#include <algorithm>

#include "aten/layout.h"
#include "aten/rule.h"

namespace opcast {
namespace {

Dims spliced(const Dims& shape, int64_t first, int64_t end, const Dims& middle) {
  Dims result(shape.begin(), shape.begin() + first);
  result.insert(result.end(), middle.begin(), middle.end());
  result.insert(result.end(), shape.begin() + end, shape.end());
  return result;
}

Arg lower_flatten(const Call& c) {
  const Value x = c.self();
  if (x.rank() == 0) return flatten(x);
  const int64_t first = c.axis("start_dim", x);
  const int64_t end = c.axis("end_dim", x) + 1;
  require(first < end, "start_dim comes after end_dim");
  const Dims merged(x.shape().begin() + first, x.shape().begin() + end);
  return reshape(x, spliced(x.shape(), first, end, {product(merged)}));
}

Arg lower_unflatten(const Call& c) {
  const Value x = c.self();
  const int64_t axis = c.axis("dim", x);
  Dims sizes = c["sizes"].dims();
  const Dim whole = x.dim(axis);
  if (const auto free = std::ranges::find(sizes, Dim(-1)); free != sizes.end()) {
    *free = floor_div(whole, -product(sizes));
  }
  return reshape(x, spliced(x.shape(), axis, axis + 1, sizes));
}

// An axis that happens to be 1 at run time would change the rank, which ONNX cannot express.
Arg lower_squeeze(const Call& c) {
  const Value x = c.self();
  if (x.rank() == 0) return x;
  const Arg& named = c.at(1);
  Ints axes;
  for (const int64_t axis : named.is_none() ? axis_range(0, x.rank()) : named.ints()) {
    const Dim& size = x.dim(axis);
    // The axis of x[:1] is 1 unless x is empty, and an input's dynamic axis is taken not to be.
    const bool is_from_data = std::ranges::any_of(size.symbols(), is_anonymous);
    const std::optional<bool> is_one =
        decide_equal(is_from_data ? size : given_elements(size, {size}), 1);
    if (is_one.value_or(size.example() == 1)) axes.push_back(axis);
    if (!is_one) {
      c.builder().note(NoteKind::Capture, cat("squeeze removes axis ", wrap_axis(axis, x.rank()),
                                              " only when its size, ", size, ", is 1; the file ",
                                              size.example() == 1 ? "always" : "never", " does"));
    }
  }
  return axes.empty() ? x : squeeze(x, axes);
}

Value permuted(Value x, Ints order) {
  require(std::ssize(order) == x.rank(), "the permutation does not have one entry for each axis");
  for (int64_t& axis : order) axis = wrap_axis(axis, x.rank());
  return x.rank() < 2 ? x : transpose(x, order);
}

Value reversed_axes(Value x) {
  const Ints order = axis_range(0, x.rank());
  return permuted(x, {order.rbegin(), order.rend()});
}

Arg lower_movedim(const Call& c) {
  const Value x = c.self();
  if (x.rank() == 0) return x;
  const Ints sources = c["source"].ints();
  const Ints destinations = c["destination"].ints();
  require(sources.size() == destinations.size(), "source and destination differ in length");
  Ints order(x.rank(), -1);
  Ints rest = axis_range(0, x.rank());
  for (size_t i = 0; i < sources.size(); ++i) {
    const int64_t source = wrap_axis(sources[i], x.rank());
    int64_t& slot = order[wrap_axis(destinations[i], x.rank())];
    require(slot < 0 && std::erase(rest, source) == 1, "an axis is repeated");
    slot = source;
  }
  auto next = rest.begin();
  for (int64_t& axis : order) axis = axis < 0 ? *next++ : axis;
  return transpose(x, order);
}

Value expanded(Value x, Dims shape) {
  require(std::ssize(shape) >= x.rank(), "it expands to fewer axes than the tensor has");
  for (int64_t back = 1; back <= x.rank(); ++back) {
    Dim& size = shape[shape.size() - back];
    if (size == -1) size = x.dim(-back);
  }
  return expand(x, shape);
}

Value with_rank(Value x, int64_t rank) {
  return x.rank() >= rank ? x : unsqueeze(x, axis_range(0, rank - x.rank()));
}

Value repeated(Value x, Dims repeats) {
  x = with_rank(x, std::ssize(repeats));
  repeats.insert(repeats.begin(), x.rank() - repeats.size(), 1);
  if (x.rank() == 0) return x;
  // Repeating only axes of size 1 is a broadcast, which consumers can often absorb.
  Dims shape = x.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && repeats[axis] != 1) return tile(x, repeats);
    shape[axis] = shape[axis] * repeats[axis];
  }
  return expand(x, shape);
}

Rule at_least(int64_t rank) {
  return [rank](const Call& c) -> Arg {
    Values results = c.at(0).tensors();
    for (Value& x : results)
      x = rank == 3 && x.rank() > 0 && x.rank() < 3 ? unsqueeze(with_rank(x, 2), {2})
                                                    : with_rank(x, rank);
    return c.at(0).is_list() ? Arg(results) : Arg(results.at(0));
  };
}

Arg lower_broadcast_tensors(const Call& c) {
  Values tensors = c.at(0).tensors();
  Dims shape;
  for (const Value x : tensors) shape = broadcast_shapes(shape, x.shape());
  for (Value& x : tensors) x = expand(x, shape);
  return tensors;
}

Values grids(Values vectors) {
  Dims shape;
  for (const Value vector : vectors) shape.push_back(vector.numel());
  for (size_t axis = 0; axis < vectors.size(); ++axis) {
    Dims line(shape.size(), 1);
    line[axis] = shape[axis];
    vectors[axis] = expand(reshape(vectors[axis], line), shape);
  }
  return vectors;
}

Arg lower_meshgrid(const Call& c) {
  Values vectors = c.at(0).tensors();
  const bool is_xy = c.has("indexing") && c["indexing"].string() == "xy" && vectors.size() >= 2;
  if (is_xy) std::swap(vectors[0], vectors[1]);
  vectors = grids(vectors);
  if (is_xy) std::swap(vectors[0], vectors[1]);
  return vectors;
}

Arg lower_cartesian_prod(const Call& c) {
  Values columns = grids(c.at(0).tensors());
  for (Value& column : columns) column = flatten(column);
  return columns.size() == 1 ? columns.front() : stack(columns, 1);
}

}  // namespace

void add_reshaping_rules(LoweringRules& rules) {
  rules.add({"view", "reshape", "_unsafe_view", "view_copy", "_reshape_alias", "_reshape_copy",
             "_reshape_alias_copy"},
            [](const Call& c) -> Arg { return reshape(c.self(), c.at(1).dims()); });
  rules.add({"view_as", "reshape_as"},
            [](const Call& c) -> Arg { return reshape(c.self(), c.tensor("other").shape()); });
  rules.add("ravel", [](const Call& c) -> Arg { return flatten(c.self()); });
  rules.add("flatten", lower_flatten);
  rules.add("unflatten", lower_unflatten);
  rules.add({"squeeze", "squeeze_copy"}, lower_squeeze);
  rules.add({"unsqueeze", "unsqueeze_copy"},
            [](const Call& c) -> Arg { return unsqueeze(c.self(), {c["dim"].integer()}); });
  rules.add("atleast_1d", at_least(1));
  rules.add("atleast_2d", at_least(2));
  rules.add("atleast_3d", at_least(3));

  rules.add({"permute", "permute_copy"},
            [](const Call& c) -> Arg { return permuted(c.self(), c.at(1).ints()); });
  rules.add({"transpose", "transpose_copy", "swapaxes", "swapdims"}, [](const Call& c) -> Arg {
    return c.self().rank() < 2 ? c.self()
                               : swap_axes(c.self(), c.at(1).integer(), c.at(2).integer());
  });
  rules.add({"t", "t_copy", "numpy_T", "matrix_H"},
            [](const Call& c) -> Arg { return reversed_axes(c.self()); });
  rules.add({"mT", "mH", "adjoint"}, [](const Call& c) -> Arg {
    return c.call("transpose", {c.self(), -2, -1});
  });
  rules.add({"movedim", "moveaxis"}, lower_movedim);

  rules.add({"expand", "expand_copy", "broadcast_to"},
            [](const Call& c) -> Arg { return expanded(c.self(), c.at(1).dims()); });
  rules.add("expand_as",
            [](const Call& c) -> Arg { return expanded(c.self(), c.tensor("other").shape()); });
  rules.add("broadcast_tensors", lower_broadcast_tensors);
  rules.add({"repeat", "tile"},
            [](const Call& c) -> Arg { return repeated(c.self(), c.at(1).dims()); });
  rules.add("meshgrid", lower_meshgrid);
  rules.add("cartesian_prod", lower_cartesian_prod);
}

}  // namespace opcast
