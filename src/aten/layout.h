// How a tensor lies in memory, for every size that its dynamic axes can take. This is what decides
// whether `reshape` or `contiguous` gives a view or a copy.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "symbolic/dim.h"
#include "tensor/tensor.h"

namespace opcast {

// Nothing is promised about the stride of an axis whose size is 1, or about an empty tensor.
struct Layout {
  // From the outermost axis in memory to the innermost, without those whose stride is 0.
  std::optional<Ints> order;
  // The elements fill their part of the storage, so that the order gives the strides.
  bool is_dense = false;
  // The strides of a layout that is not dense, if they are known.
  std::optional<Dims> sparse_strides;
  // Axes that run over the same elements, as the windows of `unfold` and the places in them do.
  Ints overlapping;

  static Layout dense(Ints order);
  static Layout contiguous(int64_t rank);
  // From the strides of one run. They tell nothing where a dynamic size was 1 in that run.
  static Layout recorded(const Dims& shape, const Ints& strides);

  std::optional<Dims> strides(const Dims& shape) const;
  // Whether it is contiguous at every size, with even its axes of size 1 in their usual places.
  bool is_row_major() const;
  // Whether two positions can be one element, other than by a stride of 0.
  bool may_overlap(const Dims& shape) const;

  friend bool operator==(const Layout&, const Layout&) = default;
};

// What holds for a tensor that is one of the two, whatever its sizes.
Layout common_layout(const Layout& a, const Layout& b);

// The layout of a view whose axis i is the parent's `sources[i]`, taken in steps of `steps[i]`. A
// source of -1 is a new axis of size 1, and a step of 0 repeats one element.
Layout derived_layout(const Dims& shape, const Layout& layout, const Dims& result,
                      const Ints& sources, const Dims& steps);

// A question about a layout is answered with a size that is 0 exactly where the answer is yes. It
// is a constant if the answer is the same at every size, and absent if the layout is not known.
using Gaps = std::optional<Dim>;

// Whether the tensor is dense in this order, or by default contiguous.
Gaps gaps_in(const Dims& shape, const Layout& layout, const Ints& order);
Gaps gaps_in(const Dims& shape, const Layout& layout);
// The answer at the example's sizes, or else at large ones.
bool usually_closes(const Dim& gaps);

struct Reshaped {
  Gaps gaps;  // whether it is a view
  Layout layout;
};
// With `may_copy`, as `reshape` does it. Without, as `view` does, which fails instead.
Reshaped reshaped_layout(const Dims& shape, const Layout& layout, const Dims& result,
                         bool may_copy);

// `size`, simplified by what follows if a tensor of this shape is not empty.
Dim given_elements(const Dim& size, const Dims& shape);

}  // namespace opcast
