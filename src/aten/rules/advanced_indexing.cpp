// x[indices] and x[indices] = values, with integer tensors and masks.
#include <algorithm>

#include "aten/parts/indexing.h"
#include "aten/rule.h"
#include "formulas/windows.h"

namespace opcast {
namespace {

bool is_mask(Value index) { return index.dtype() == DType::Bool || index.dtype() == DType::U8; }

// The indices of a subscript, with each mask turned into coordinates.
class Subscript {
 public:
  Subscript(Value x, const Values& given) {
    int64_t axis = 0;
    for (const Value index : given) {
      if (!index) {
        ++axis;
        continue;
      }
      require(is_integer_or_bool(index.dtype()), "an index must hold integers or bools");
      require(!is_mask(index) || index.rank() > 0, "a mask needs at least one axis");
      for (const Value part : is_mask(index) ? nonzero_coordinates(index) : Values{index}) {
        axes_.push_back(axis++);
        indices_.push_back(part);
        shape_ = broadcast_shapes(shape_, part.shape());
      }
    }
    require(axis <= x.rank(), "there are more indices than axes");
    require(!axes_.empty(), "a subscript needs at least one index tensor");
    order_ = axes_;
    for (axis = 0; axis < x.rank(); ++axis) {
      const bool indexed = std::find(axes_.begin(), axes_.end(), axis) != axes_.end();
      (indexed ? sizes_ : others_).push_back(x.dim(axis));
      if (!indexed) order_.push_back(axis);
    }
    // Indexed axes that are neighbours keep their place in the result; else they come first.
    if (axes_.back() - axes_.front() + 1 == std::ssize(axes_)) place_ = axes_.front();
  }

  Value read(Value x) const {
    if (product(result_shape()) == 0) return full(x.builder(), result_shape(), 0, x.dtype());
    if (axes_.size() == 1) return gather(x, indices_.front(), axes_.front());
    const Value picked = emit(Op::GatherND, {transpose(x, order_), coordinates()});
    return transpose(picked, inverse(picks_first()));
  }

  Value write(Value x, Value values, bool accumulate) const {
    const Dims shape = result_shape();
    if (product(shape) == 0) return x;
    values = squeeze(values, axis_range(0, values.rank() - std::ssize(shape)));
    const Value updates = transpose(expand(values, shape), picks_first());
    const Value target = transpose(x, order_);
    const Value written =
        accumulate ? add_rows(target, updates) : scatter_nd(target, coordinates(), updates);
    return transpose(written, inverse(order_));
  }

 private:
  static Ints inverse(const Ints& order) {
    Ints result(order.size());
    for (int64_t i = 0; i < std::ssize(order); ++i) result[order[i]] = i;
    return result;
  }

  Dims result_shape() const {
    Dims shape = others_;
    shape.insert(shape.begin() + place_, shape_.begin(), shape_.end());
    return shape;
  }

  // The order that moves the result's index axes to the front.
  Ints picks_first() const {
    Ints order = axis_range(0, std::ssize(shape_) + std::ssize(others_));
    std::rotate(order.begin(), order.begin() + place_, order.begin() + place_ + std::ssize(shape_));
    return order;
  }

  Value coordinates() const {
    Values columns;
    for (const Value index : indices_) columns.push_back(expand(cast(index, DType::I64), shape_));
    return stack(columns, std::ssize(shape_));
  }

  // Through ScatterElements: runtimes run ScatterND in parallel, and then lose repeated indices.
  Value add_rows(Value target, Value updates) const {
    Value row = cast(indices_.front(), DType::I64);
    if (indices_.size() > 1) row = wrapped(row, sizes_.front());
    for (size_t i = 1; i < indices_.size(); ++i) {
      row = row * sizes_[i] + wrapped(indices_[i], sizes_[i]);
    }
    const Dims listed = joined({product(shape_)}, others_);
    const Value rows = reshape(target, joined({product(sizes_)}, others_));
    return reshape(scatter_combined(rows, spread_along(flatten(row), 0, listed),
                                    reshape(updates, listed), 0, "add"),
                   target.shape());
  }

  Ints axes_;       // those that are indexed
  Values indices_;  // one for each of them
  Dims sizes_;      // likewise
  Dims shape_;      // what the indices broadcast to
  Dims others_;     // the sizes of the other axes
  Ints order_;      // the indexed axes, then the others
  int64_t place_ = 0;
};

// A write under one mask, of values that are the same for each selected element, is a choice
// between two tensors and needs no size that depends on the data. Null for any other write.
Value write_under_mask(Value x, const Values& indices, Value values, bool accumulate) {
  const auto is_given = [](Value index) { return static_cast<bool>(index); };
  if (std::count_if(indices.begin(), indices.end(), is_given) != 1) return {};
  const auto found = std::find_if(indices.begin(), indices.end(), is_given);
  const int64_t after = x.rank() - (found - indices.begin()) - found->rank();
  if (!is_mask(*found) || after < 0) return {};
  const Ints outer = axis_range(0, values.rank() - after);
  for (const int64_t axis : outer) {
    if (!(values.dim(axis) == 1)) return {};
  }
  if (accumulate && x.dtype() == DType::Bool) return {};
  values = squeeze(values, outer);
  const Value mask =
      unsqueeze(cast(*found, DType::Bool), axis_range(found->rank(), found->rank() + after));
  return where(mask, accumulate ? x + values : values, x);
}

Value index_put(Value x, const Values& indices, Value values, bool accumulate) {
  values = cast(values, x.dtype());
  const Value chosen = write_under_mask(x, indices, values, accumulate);
  return chosen ? chosen : Subscript(x, indices).write(x, values, accumulate);
}

Arg lower_index(const Call& c) {
  return Subscript(c.self(), c["indices"].tensors()).read(c.self());
}

Arg lower_index_put(const Call& c) {
  return index_put(c.self(), c["indices"].tensors(), c.tensor("values"), c.flag("accumulate"));
}

// Where their mask is false, the two masked ops below may be given indices out of range.
Values clamped_indices(const Call& c) {
  require(c.tensor("mask").dtype() == DType::Bool, "the mask must hold bools");
  Values indices = c["indices"].tensors();
  for (int64_t axis = 0; axis < std::ssize(indices); ++axis) {
    const Dim& size = c.self().dim(axis);
    if (indices[axis]) indices[axis] = clamp(indices[axis], -size, size - 1);
  }
  return indices;
}

Arg lower_masked_index(const Call& c) {
  const Value x = c.self();
  const Value fill = to_tensor(c.builder(), c["fill"], x.dtype());
  const Value picked = Subscript(x, clamped_indices(c)).read(x);
  return where(c.tensor("mask"), picked, fill);
}

Arg lower_masked_index_put(const Call& c) {
  if (c.self().numel() == 0) return c.self();
  const Values indices = clamped_indices(c);
  return index_put(c.self(), indices, where(c.tensor("mask"), c.tensor("values"), 0), true);
}

}  // namespace

void add_advanced_indexing_rules(LoweringRules& rules) {
  rules.add({"index", "_unsafe_index"}, lower_index);
  rules.add({"index_put", "_index_put_impl", "_unsafe_index_put"}, lower_index_put);
  rules.add("_unsafe_masked_index", lower_masked_index);
  rules.add("_unsafe_masked_index_put_accumulate", lower_masked_index_put);
}

}  // namespace opcast
