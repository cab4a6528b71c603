// Type rules for matrix products, sliding windows and attention.
#include <algorithm>

#include "build/ops.h"
#include "build/type_rules.h"

namespace opcast::type_rules {
namespace {

// How a kernel slides along one spatial axis.
struct Window {
  Dim span;  // the dilated kernel's extent
  int64_t stride;
  int64_t before;
  int64_t after;
};

std::vector<Window> windows(const Query& q, const Dims& kernel) {
  const size_t count = kernel.size();
  q.expect(count > 0 && q[0].shape().size() == count + 2, "the kernel does not fit the rank");
  const Ints strides = q.attributes.ints_or("strides", Ints(count, 1));
  const Ints dilations = q.attributes.ints_or("dilations", Ints(count, 1));
  const Ints pads = q.attributes.ints_or("pads", Ints(2 * count, 0));
  q.expect(strides.size() == count && dilations.size() == count && pads.size() == 2 * count,
           "the strides, dilations and pads must cover each spatial axis");
  std::vector<Window> result;
  for (size_t i = 0; i < count; ++i) {
    q.expect(strides[i] > 0 && dilations[i] > 0 && !known_le(kernel[i], 0),
             "the kernel size, stride and dilation must be positive");
    result.push_back({(kernel[i] - 1) * dilations[i] + 1, strides[i], pads[i], pads[i + count]});
  }
  return result;
}

bool pads_to_same(const Query& q) {
  return q.attributes.string_or("auto_pad", "").starts_with("SAME");
}

Dims slid_shape(const Query& q, const Dim& channels, const Dims& kernel) {
  Dims sizes = {q[0].dim(0), channels};
  for (const Window& window : windows(q, kernel)) {
    const Dim& size = q[0].shape()[sizes.size()];
    const Dim room = size + window.before + window.after - window.span;
    if (pads_to_same(q)) {
      sizes.push_back(ceil_div(size, window.stride));
    } else if (q.attributes.int_or("ceil_mode", 0) != 0) {
      // The last window has to start before the trailing padding.
      sizes.push_back(
          min(ceil_div(room, window.stride) + 1, ceil_div(size + window.before, window.stride)));
    } else {
      sizes.push_back(floor_div(room, window.stride) + 1);
    }
    q.expect(!known_le(sizes.back(), 0), "the kernel is larger than the padded input");
  }
  return sizes;
}

Dims kernel_of_weight(const Query& q) {
  q.require_one_dtype(q[0], q[1]);
  q.expect(q[1].rank() > 2, "the weight has no spatial axes");
  return {q[1].shape().begin() + 2, q[1].shape().end()};
}

Dims batch_of(Value matrices) {
  return {matrices.shape().begin(), matrices.shape().end() - std::min<int64_t>(matrices.rank(), 2)};
}

}  // namespace

Types mat_mul(const Query& q) {
  const Value a = q[0];
  const Value b = q[1];
  q.require_one_dtype(a, b);
  q.agree(a.dim(-1), b.dim(b.rank() == 1 ? 0 : -2));
  Dims sizes = broadcast_shapes(batch_of(a), batch_of(b));
  if (a.rank() > 1) sizes.push_back(a.dim(-2));
  if (b.rank() > 1) sizes.push_back(b.dim(-1));
  return q.result(std::move(sizes));
}

Types gemm(const Query& q) {
  q.require_one_dtype(q[0], q[1]);
  q.expect(q[0].rank() == 2 && q[1].rank() == 2, "the operands must be matrices");
  const int64_t rows = q.attributes.int_or("transA", 0) != 0 ? 1 : 0;
  const int64_t columns = q.attributes.int_or("transB", 0) != 0 ? 0 : 1;
  q.agree(q[0].dim(1 - rows), q[1].dim(1 - columns));
  Dims sizes = {q[0].dim(rows), q[1].dim(columns)};
  if (q[2]) {
    q.require_one_dtype(q[0], q[2]);
    q.expect(broadcast_shapes(sizes, q[2].shape()).size() == 2, "the addend has too many axes");
  }
  return q.result(std::move(sizes));
}

Types conv(const Query& q) {
  const Dims kernel = kernel_of_weight(q);
  q.agree(q[0].dim(1), q[1].dim(1) * q.attributes.int_or("group", 1));
  return q.result(slid_shape(q, q[1].dim(0), kernel));
}

Types conv_transpose(const Query& q) {
  const Dims kernel = kernel_of_weight(q);
  q.agree(q[0].dim(1), q[1].dim(0));
  const Ints extra = q.attributes.ints_or("output_padding", Ints(kernel.size(), 0));
  const Ints fixed = q.attributes.ints_or("output_shape", {});
  q.expect(extra.size() == kernel.size() && (fixed.empty() || fixed.size() == kernel.size()),
           "the output's padding and shape must cover each spatial axis");
  Dims sizes = {q[0].dim(0), q[1].dim(1) * q.attributes.int_or("group", 1)};
  for (const Window& window : windows(q, kernel)) {
    const size_t i = sizes.size() - 2;
    const Dim& size = q[0].shape()[i + 2];
    if (!fixed.empty()) {
      sizes.emplace_back(fixed[i]);
    } else if (pads_to_same(q)) {
      sizes.push_back(size * window.stride);
    } else {
      sizes.push_back((size - 1) * window.stride + window.span + extra[i] - window.before -
                      window.after);
    }
    q.expect(!known_lt(sizes.back(), 0), "the padding is larger than the output");
  }
  return q.result(std::move(sizes));
}

Types pool(const Query& q) {
  return q.result(slid_shape(q, q[0].dim(1), to_dims(q.attributes.at("kernel_shape").as_ints())));
}

Types global_pool(const Query& q) {
  Dims sizes = {q[0].dim(0), q[0].dim(1)};
  sizes.resize(q[0].shape().size(), Dim(1));
  return q.result(std::move(sizes));
}

Types grid_sample(const Query& q) {
  q.expect(q[0].rank() > 2 && q[0].rank() == q[1].rank(), "the grid does not fit the input");
  q.agree(q[1].dim(-1), q[0].rank() - 2);
  Dims sizes = {q.agree(q[0].dim(0), q[1].dim(0)), q[0].dim(1)};
  sizes.insert(sizes.end(), q[1].shape().begin() + 1, q[1].shape().end() - 1);
  return q.result(std::move(sizes));
}

Types attention(const Query& q) {
  for (size_t i = 0; i < 3; ++i) {
    q.require_one_dtype(q[0], q[i]);
    q.expect(q[i].rank() == 4, "the query, key and value must have four axes");
  }
  q.agree(q[0].dim(3), q[1].dim(3));
  q.agree(q[1].dim(2), q[2].dim(2));
  return q.result({q[0].dim(0), q[0].dim(1), q[0].dim(2), q[2].dim(3)});
}

}  // namespace opcast::type_rules
