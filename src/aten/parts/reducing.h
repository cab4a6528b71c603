// What the rules for reductions, scans and norms share.
#pragma once

#include <functional>

#include "aten/rule.h"

namespace opcast {

// Sorted and not negative. None or an empty list means every axis; a 0-d tensor has none.
Ints reduction_axes(const Arg& dim, Value x);
// How many elements each result of the reduction covers.
Dim reduced_count(Value x, const Ints& axes);
// The result of a reduction that finds `fill` everywhere.
Value reduced_full(Value x, const Ints& axes, bool keep_dims, const Operand& fill);
// A 0-d tensor as a vector of one element, since PyTorch gives it an axis 0.
Value with_an_axis(Value x);

// These also reduce no elements at all, and never overflow on the way to a finite result.
Value sum_over(Value x, const Ints& axes, bool keep_dims = false);
Value mean_over(Value x, const Ints& axes, bool keep_dims = false);
Value log_sum_exp(Value x, const Ints& axes, bool keep_dims = false);
Value vector_norm(Value x, double order, const Ints& axes, bool keep_dims = false);
Value sum_all(Value x);

// The largest or smallest number, or NaN if there is one. The axes are sorted and not negative.
Value extreme_over(Value x, const Ints& axes, bool largest, bool keep_dims);
// The index of the first largest or smallest element. With `nan_wins`, a NaN counts as that.
Value index_of_extreme(Value x, int64_t axis, bool largest, bool keep_dims, bool nan_wins = false);

// An inclusive scan of several tensors of one shape by an associative operation, in a logarithmic
// number of steps. `combine` gets the earlier elements, then the later ones.
using Combine = std::function<Values(const Values& earlier, const Values& later)>;
Values scan(const Values& parts, int64_t axis, const Combine& combine);

}  // namespace opcast
