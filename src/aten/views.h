// Which calls alias their input, and how a write through such a view reaches that input.
#pragma once

#include <cstdint>
#include <optional>

#include "aten/schema.h"
#include "builder/builder.h"

namespace opcast {

// A view op without its first argument. With no schema it is the identity.
struct ViewStep {
  const Schema* schema = nullptr;
  Args arguments;
  std::optional<size_t> item;  // which one, if the op returns a list
};

Value apply_view(const ViewStep& step, Value parent);
// `parent` with `updated` in the places that the view shows.
Value write_through_view(const ViewStep& step, Value parent, Value updated);

// Whether the view can show one element of its parent twice.
bool may_overlap(const ViewStep& step);

enum class Aliasing : uint8_t { Copies, Aliases, Unknown };
// reshape, contiguous and `to` alias only sometimes. `strides` are the input's, or empty.
Aliasing aliasing_of(const Schema& schema, const Args& arguments, const Ints& strides,
                     Value result);

// The strides that PyTorch would give a result at the example's sizes; empty if unknown.
Ints contiguous_strides(const Dims& shape);
// Whether a result that is no view is contiguous, whatever the layout of the operands.
bool is_always_dense(const Schema& schema, const Args& arguments);
bool is_contiguous(const Dims& shape, const Ints& strides);
Ints view_strides(const ViewStep& step, Value parent, const Ints& strides, Value result);

}  // namespace opcast
