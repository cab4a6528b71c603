// Type rules for the ops that move data without computing.
#include <algorithm>

#include "builder/infer.h"
#include "builder/ops.h"
#include "builder/type_rules.h"
#include "support/error.h"

namespace opcast {
namespace {

// No tensor is this long, so such a bound means "to the end".
constexpr int64_t kBeyondAnySize = int64_t{1} << 60;

// A slice bound that counts from the end if it is negative, limited to [low, high].
Dim clamp_bound(const Dim& bound, const Dim& size, const Dim& low, const Dim& high) {
  if (known_le(kBeyondAnySize, bound)) return high;
  if (known_le(bound, -kBeyondAnySize)) return low;
  if (known_le(0, bound)) return min(bound, high);
  if (known_lt(bound, 0)) return max(bound + size, low);
  return min(max(bound + size * indicator_less(bound, 0), low), high);
}

// How many elements lie in [start, end). The common cases mention `size` once, so that a chain of
// slices grows its expression by a step each time and does not double it.
Dim span(const Dim& size, const Dim& start, const Dim& end) {
  const auto is_near = [](const Dim& bound) {
    return !known_le(kBeyondAnySize, bound) && !known_le(bound, -kBeyondAnySize);
  };
  const Dim last = clamp_bound(end, size, 0, size);
  if (is_near(start) && known_le(0, start)) {
    return max((is_near(end) && known_lt(end, 0) ? size + end : last) - start, 0);
  }
  if (is_near(start) && known_lt(start, 0) && last == size) return min(size, -start);
  return max(last - clamp_bound(start, size, 0, size), 0);
}

Dims part(const Dims& dims, size_t first, size_t end) {
  return {dims.begin() + static_cast<ptrdiff_t>(first), dims.begin() + static_cast<ptrdiff_t>(end)};
}

Dims joined(Dims front, const Dims& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

}  // namespace

SliceExtent slice_extent(const Dim& size, const Dim& start, const Dim& end, int64_t step) {
  require(step != 0, "a slice's step is zero");
  const int64_t stride =
      step > 0 ? std::min(step, kBeyondAnySize) : -std::max(step, -kBeyondAnySize);
  if (step > 0)
    return {clamp_bound(start, size, 0, size), ceil_div(span(size, start, end), stride)};
  const Dim first = start == -1 ? size - 1 : min(clamp_bound(start, size, 0, size - 1), size - 1);
  return {first, ceil_div(max(first - clamp_bound(end, size, -1, size - 1), 0), stride)};
}

namespace type_rules {

Types shape(const Query& q) {
  const int64_t rank = q[0].rank();
  const SliceExtent axes =
      slice_extent(rank, q.attributes.int_or("start", 0), q.attributes.int_or("end", rank), 1);
  return {Type{DType::I64, {axes.length}}};
}

Types reshape(const Query& q) {
  Dims sizes = q.list(1, "shape", {0, Interval::kMax});
  const bool zero_copies = q.attributes.int_or("allowzero", 0) == 0;
  Dim* inferred = nullptr;
  Dim others = 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    Dim& size = sizes[axis];
    if (size == 0 && zero_copies) size = q[0].dim(static_cast<int64_t>(axis));
    if (size == -1 && !inferred) {
      inferred = &size;
      continue;
    }
    q.expect(!known_lt(size, 0), "a size is negative");
    others = others * size;
  }
  if (inferred) {
    q.expect(others != 0, "the size -1 is ambiguous beside a size of 0");
    *inferred = floor_div(q[0].numel(), others);
  }
  q.agree(q[0].numel(), product(sizes));
  return q.result(std::move(sizes));
}

Types flatten(const Query& q) {
  const Dims& sizes = q[0].shape();
  const bool at_end = q.attributes.int_or("axis", 1) == q[0].rank();
  const size_t axis = at_end ? sizes.size() : q.axis(1, q[0].rank());
  return q.result({product(part(sizes, 0, axis)), product(part(sizes, axis, sizes.size()))});
}

Types squeeze(const Query& q) {
  Dims sizes;
  if (!q.has_list(1, "axes")) {
    q.expect(is_static(q[0].shape()), "the axes must be given when a size is dynamic");
    sizes = q[0].shape();
    std::erase(sizes, Dim(1));
    return q.result(std::move(sizes));
  }
  const Ints axes = q.axes(1, "axes", q[0].rank());
  for (int64_t axis = 0; axis < q[0].rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) {
      sizes.push_back(q[0].dim(axis));
    } else {
      q.agree(q[0].dim(axis), 1);
    }
  }
  return q.result(std::move(sizes));
}

Types unsqueeze(const Query& q) {
  Ints axes = q.axes(1, "axes", q[0].rank() + std::ssize(q.list(1, "axes")));
  std::ranges::sort(axes);
  Dims sizes = q[0].shape();
  for (const int64_t axis : axes) sizes.insert(sizes.begin() + axis, Dim(1));
  return q.result(std::move(sizes));
}

Types transpose(const Query& q) {
  if (!q.attributes.has("perm")) return q.result({q[0].shape().rbegin(), q[0].shape().rend()});
  const Ints order = q.axes(1, "perm", q[0].rank());
  q.expect(std::ssize(order) == q[0].rank(), "the order must name every axis");
  Dims sizes;
  for (const int64_t axis : order) sizes.push_back(q[0].dim(axis));
  return q.result(std::move(sizes));
}

Types expand(const Query& q) {
  const Dims sizes = q.list(1, "shape", {0, Interval::kMax});
  for (const Dim& size : sizes) q.expect(!known_lt(size, 0), "a size is negative");
  return q.result(broadcast_shapes(q[0].shape(), sizes));
}

Types tile(const Query& q) {
  Dims sizes = q.list(1, "repeats", {0, Interval::kMax});
  q.expect(std::ssize(sizes) == q[0].rank(), "there must be one repeat count for each axis");
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    q.expect(!known_lt(sizes[axis], 0), "a repeat count is negative");
    sizes[axis] = sizes[axis] * q[0].shape()[axis];
  }
  return q.result(std::move(sizes));
}

Types concat(const Query& q) {
  Dims sizes = q[0].shape();
  const size_t along = q.axis(0, q[0].rank());
  for (size_t i = 1; i < q.inputs.size(); ++i) {
    q.require_one_dtype(q[0], q[i]);
    q.expect(q[i].rank() == q[0].rank(), "the ranks differ");
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      const Dim& size = q[i].shape()[axis];
      sizes[axis] = axis == along ? sizes[axis] + size : q.agree(sizes[axis], size);
    }
  }
  return q.result(std::move(sizes));
}

Types split(const Query& q) {
  const size_t axis = q.axis(0, q[0].rank());
  const Dim& total = q[0].shape()[axis];
  Dims lengths;
  if (q.has_list(1, "split")) {
    lengths = q.list(1, "split", {0, Interval::kMax});
  } else {
    const int64_t count = q.attributes.at("num_outputs").as_int();
    q.expect(count > 0 && count <= (1 << 16), "the number of parts is out of range");
    const Dim each = ceil_div(total, count);
    lengths.assign(static_cast<size_t>(count - 1), each);
    lengths.push_back(total - each * (count - 1));
  }
  Types types;
  Dim sum = 0;
  for (const Dim& length : lengths) {
    q.expect(!known_lt(length, 0), "a length is negative");
    types.push_back(q[0].type());
    types.back().shape[axis] = length;
    sum = sum + length;
  }
  q.agree(total, sum);
  return types;
}

Types slice(const Query& q) {
  const Dims starts = q.list(1, "starts");
  const Dims ends = q.list(2, "ends");
  const int64_t count = std::ssize(starts);
  const Ints axes = q.has_list(3, "axes") ? q.axes(3, "axes", q[0].rank()) : axis_range(0, count);
  const Dims steps = q[4] ? q.list(4, "steps") : Dims(starts.size(), Dim(1));
  q.expect(std::ssize(ends) == count && std::ssize(axes) == count && std::ssize(steps) == count &&
               count <= q[0].rank(),
           "the lists differ in length");
  Dims sizes = q[0].shape();
  for (size_t i = 0; i < axes.size(); ++i) {
    Dim& size = sizes[static_cast<size_t>(axes[i])];
    size = steps[i].is_static() ? slice_extent(size, starts[i], ends[i], steps[i].value()).length
                                : q.graph.new_symbol({0, size.range().high});
  }
  return q.result(std::move(sizes));
}

Types pad(const Query& q) {
  const Dims amounts = q.list(1, "pads");
  const Ints axes = q[3] ? q.axes(3, "axes", q[0].rank()) : axis_range(0, q[0].rank());
  q.expect(amounts.size() == 2 * axes.size(), "there must be two amounts for each axis");
  Dims sizes = q[0].shape();
  for (size_t i = 0; i < axes.size(); ++i) {
    Dim& size = sizes[static_cast<size_t>(axes[i])];
    size = size + amounts[i] + amounts[i + axes.size()];
    q.expect(!known_lt(size, 0), "more is cropped than there is");
  }
  return q.result(std::move(sizes));
}

Types depth_to_space(const Query& q) {
  const Dim block = q.attributes.at("blocksize").as_int();
  q.expect(q[0].rank() == 4 && known_lt(0, block), "it needs four axes and a positive block size");
  const Dims& in = q[0].shape();
  q.agree(mod(in[1], block * block), 0);
  return q.result({in[0], floor_div(in[1], block * block), in[2] * block, in[3] * block});
}

Types space_to_depth(const Query& q) {
  const Dim block = q.attributes.at("blocksize").as_int();
  q.expect(q[0].rank() == 4 && known_lt(0, block), "it needs four axes and a positive block size");
  const Dims& in = q[0].shape();
  q.agree(mod(in[2], block), 0);
  q.agree(mod(in[3], block), 0);
  return q.result({in[0], in[1] * block * block, floor_div(in[2], block), floor_div(in[3], block)});
}

Types gather(const Query& q) {
  q.expect(is_integer(q[1].dtype()), "the indices must be integers");
  const Dims& in = q[0].shape();
  const size_t axis = q.axis(0, q[0].rank());
  return q.result(joined(joined(part(in, 0, axis), q[1].shape()), part(in, axis + 1, in.size())));
}

Types gather_elements(const Query& q) {
  q.expect(is_integer(q[1].dtype()), "the indices must be integers");
  q.expect(q[0].rank() == q[1].rank(), "the ranks differ");
  q.axis(0, q[0].rank());
  return q.result(q[1].shape());
}

Types gather_nd(const Query& q) {
  const Dims& in = q[0].shape();
  const Dims& indices = q[1].shape();
  const int64_t indexed = q.attributes.int_or("batch_dims", 0) + q[1].dim(-1).value();
  q.expect(indexed >= 0 && indexed <= q[0].rank(), "there are more indices than axes");
  return q.result(joined(part(indices, 0, indices.size() - 1),
                         part(in, static_cast<size_t>(indexed), in.size())));
}

}  // namespace type_rules
}  // namespace opcast
