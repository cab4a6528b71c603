// Views: how one lies in memory, and how a write through it reaches its parent.
#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "aten/layout.h"
#include "aten/schema.h"
#include "builder/builder.h"

namespace opcast {

// A view op, whose first argument is replaced by the parent's value of the moment. With no schema
// it is the identity.
struct ViewStep {
  const Schema* schema = nullptr;
  Args arguments;
  std::optional<size_t> item;  // which one, if the op returns a list
};

Value apply_view(const ViewStep& step, Value parent);
// `parent` with `updated` in the places that the view shows.
Value write_through_view(const ViewStep& step, Value parent, Value updated);
// The same through a chain of views, the first of which is on `parent`. Where the last shows an
// element twice, a copy that differs from `before` wins; `before` is null if that cannot happen.
Value write_by_position(const std::vector<const ViewStep*>& steps, Value parent, Value updated,
                        Value before);

// Whether the view can show one element of its parent twice.
bool may_overlap(const ViewStep& step);

// The layout of `view`, given that of the step's first argument.
Layout view_layout(const ViewStep& step, const Layout& layout, Value view);

// Whether this is one of the named ops of aten.
bool is_one_of(const Schema& schema, std::initializer_list<std::string_view> names);
bool reshapes_or_copies(const Schema& schema);

}  // namespace opcast
