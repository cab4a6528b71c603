#include "aten/views.h"

#include <algorithm>
#include <utility>

#include "aten/rule.h"

namespace opcast {
namespace {

bool is_one_of(const Schema& schema, std::initializer_list<std::string_view> names) {
  return schema.name.starts_with("aten::") &&
         std::ranges::find(names, std::string_view(schema.name).substr(6)) != names.end();
}

bool reshapes_or_copies(const Schema& schema) {
  return is_one_of(schema, {"reshape", "reshape_as", "flatten", "ravel"});
}

// The view has the parent's elements in the parent's order.
bool keeps_order(const ViewStep& step) {
  return step.schema == nullptr || reshapes_or_copies(*step.schema) ||
         is_one_of(*step.schema,
                   {"view", "view_as", "unflatten", "squeeze", "unsqueeze", "alias", "detach",
                    "contiguous", "to", "positive", "lift_fresh", "_reshape_alias"});
}

Call call_on(const ViewStep& step, Value parent) {
  Args arguments = step.arguments;
  arguments.front() = parent;
  return {parent.builder(), *step.schema, std::move(arguments)};
}

// The axis of the parent that each axis of the view is, for a view that only reorders axes.
std::optional<Ints> axis_order(const Call& call, int64_t rank) {
  Ints order = axis_range(0, rank);
  if (rank < 2 && is_one_of(call.schema(), {"t", "transpose", "swapaxes", "swapdims", "permute"}))
    return order;
  if (is_one_of(call.schema(), {"t"})) return Ints{1, 0};
  if (is_one_of(call.schema(), {"transpose", "swapaxes", "swapdims"})) {
    std::swap(order[wrap_axis(call.at(1).integer(), rank)],
              order[wrap_axis(call.at(2).integer(), rank)]);
    return order;
  }
  if (!is_one_of(call.schema(), {"permute"})) return std::nullopt;
  order = call.at(1).ints();
  for (int64_t& axis : order) axis = wrap_axis(axis, rank);
  return order;
}

// Where the capture gave no example, any size that is not special will do.
Ints example_shape(const Dims& shape) {
  constexpr int64_t kOrdinarySize = 24;
  Ints sizes;
  for (const Dim& dim : shape) {
    const auto stand_in = [&](const Dim& symbol) {
      return Dim(symbol.example().value_or(kOrdinarySize));
    };
    const std::optional<int64_t> example = dim.example();
    try {
      sizes.push_back(example ? *example : substitute(dim, stand_in).value());
    } catch (const Declined&) {
      sizes.push_back(kOrdinarySize);
    }
  }
  return sizes;
}

// A reshape is a view unless it merges two axes that do not follow each other in memory.
bool can_view(const Ints& from, const Ints& strides, const Ints& to) {
  Dims cuts = {1};
  for (auto size = to.rbegin(); size != to.rend(); ++size) cuts.push_back(cuts.back() * *size);
  if (cuts.back() == 0) return true;
  Dim inner = 1;
  std::optional<Dim> expected_stride;
  for (size_t axis = from.size(); axis-- > 0;) {
    if (from[axis] == 1) continue;
    const bool follows = !expected_stride || *expected_stride == strides[axis];
    if (!follows && std::ranges::find(cuts, inner) == cuts.end()) return false;
    expected_stride = Dim(strides[axis]) * from[axis];
    inner = inner * from[axis];
  }
  return true;
}

bool has_format(const Arg& format, const char* name, int64_t c10_code) {
  return format.is(Arg::Kind::String) ? format.string().starts_with(name)
                                      : format.integer() == c10_code;
}

Aliasing aliases_if(bool condition) { return condition ? Aliasing::Aliases : Aliasing::Copies; }

}  // namespace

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
    const auto part = [](Value z, int64_t index) { return select(as_pairs(z), -1, index); };
    Values parts = {part(parent, 0), part(parent, 1)};
    if (is_one_of(call.schema(), {"real", "imag"})) {
      parts[is_one_of(call.schema(), {"real"}) ? 0 : 1] = updated;
    } else {
      require(!is_one_of(call.schema(), {"conj", "_conj", "mH", "matrix_H", "adjoint"}),
              "it writes through a conjugated view", "call .resolve_conj() first");
      for (const int64_t i : {0, 1})
        parts[i] = write_through_view(step, parts[i], part(updated, i));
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
  // Any other view: apply it to the elements' positions to learn where each one came from.
  const Value positions =
      apply_view(step, reshape(iota(parent.builder(), parent.numel()), parent.shape()));
  return reshape(scatter_elements(flatten(parent), flatten(positions), flatten(updated), 0),
                 parent.shape());
}

Aliasing aliasing_of(const Schema& schema, const Args& arguments, const Ints& strides,
                     Value result) {
  if (arguments.empty() || !arguments.front().is(Arg::Kind::Tensor)) return Aliasing::Copies;
  const Value self = arguments.front().tensor();
  const bool annotated = schema.parameters.front().may_alias && !schema.results.empty() &&
                         schema.results.front().may_alias;
  if (!annotated) {
    // These hand back their input when they have nothing to do, though their schemas do not say so.
    if (is_one_of(schema, {"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout",
                           "type_as"})) {
      return aliases_if(result == self);
    }
    return is_one_of(schema, {"atleast_1d", "atleast_2d", "atleast_3d", "sum_to_size"})
               ? Aliasing::Unknown
               : Aliasing::Copies;
  }

  const bool knows_strides = strides.size() == self.shape().size();
  if (reshapes_or_copies(schema)) {
    if (self.shape() == result.shape()) return Aliasing::Aliases;
    if (!knows_strides) return Aliasing::Unknown;
    return aliases_if(
        can_view(example_shape(self.shape()), strides, example_shape(result.shape())));
  }
  if (!is_one_of(schema, {"to", "contiguous"})) return Aliasing::Aliases;

  const Call call(self.builder(), schema, arguments);
  if (self.dtype() != result.dtype() || call.flag("copy")) return Aliasing::Copies;
  const Arg& format = call["memory_format"];
  if (format.is_none()) return is_one_of(schema, {"to"}) ? Aliasing::Aliases : Aliasing::Unknown;
  if (has_format(format, "preserve", 1)) return Aliasing::Aliases;
  if (!knows_strides || !has_format(format, "contiguous", 0) || is_one_of(schema, {"to"}))
    return Aliasing::Unknown;
  return aliases_if(is_contiguous(self.shape(), strides));
}

Ints contiguous_strides(const Dims& shape) {
  Ints strides = example_shape(shape);
  Dim step = 1;
  for (auto stride = strides.rbegin(); stride != strides.rend(); ++stride) {
    const int64_t size = std::exchange(*stride, step.value());
    step = step * std::max<int64_t>(size, 1);
    if (step.value() < 0) return {};
  }
  return strides;
}

bool is_always_dense(const Schema& schema, const Args& arguments) {
  if (is_one_of(schema, {"contiguous"})) return has_format(arguments.at(1), "contiguous", 0);
  return reshapes_or_copies(schema) ||
         is_one_of(schema, {"linear", "mm", "bmm", "addmm", "baddbmm", "embedding", "repeat",
                            "new_zeros", "new_ones", "new_full", "new_empty"});
}

bool is_contiguous(const Dims& shape, const Ints& strides) {
  const Ints sizes = example_shape(shape);
  const Ints dense = contiguous_strides(shape);
  if (strides.size() != sizes.size() || dense.size() != sizes.size()) return false;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] > 1 && strides[axis] != dense[axis]) return false;
  }
  return true;
}

Ints view_strides(const ViewStep& step, Value parent, const Ints& strides, Value result) {
  if (strides.size() != parent.shape().size()) return {};
  if (keeps_order(step)) {
    if (step.schema != nullptr && is_one_of(*step.schema, {"contiguous"}) &&
        !is_contiguous(parent.shape(), strides))
      return {};
    if (parent.shape() == result.shape()) return strides;
    return is_contiguous(parent.shape(), strides) ? contiguous_strides(result.shape()) : Ints();
  }
  const Call call = call_on(step, parent);
  Ints viewed = strides;
  if (const std::optional<Ints> order = axis_order(call, parent.rank())) {
    for (size_t i = 0; i < order->size(); ++i) viewed.at(i) = strides[(*order)[i]];
  } else if (is_one_of(call.schema(), {"select", "unbind"})) {
    viewed.erase(viewed.begin() + call.axis("dim", parent));
  } else if (is_one_of(call.schema(), {"slice"})) {
    int64_t& stride = viewed[call.axis("dim", parent)];
    stride = (call["step"].dim() * stride).example().value_or(stride);
  } else if (!is_one_of(call.schema(),
                        {"narrow", "split", "split_with_sizes", "chunk", "tensor_split"})) {
    return {};
  }
  return viewed;
}

}  // namespace opcast
