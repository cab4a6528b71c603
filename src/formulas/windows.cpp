#include "formulas/windows.h"

#include <utility>

#include "formulas/numerics.h"

namespace opcast {
namespace {

// Replaces `axis` by two: the windows and their taps.
Value take_windows(Value x, int64_t axis, const Windows& windows, const Operand& outside) {
  const Value taps = gather(x, windows.positions, axis);
  if (!windows.inside) return taps;
  return where(unsqueeze(windows.inside, axis_range(2, taps.rank() - axis)), taps, outside);
}

Value tap_positions(Builder& b, const Dim& count, const Sliding& sliding, int64_t i) {
  return iota_along(b, count, 0, 2) * sliding.strides[i] +
         iota_along(b, sliding.kernel[i], 1, 2) * sliding.dilations[i];
}

Operand lowest(DType dtype) {
  return is_float(dtype) ? Operand(-kInfinity) : Operand(lowest_integer(dtype));
}

// The first maximum; under `strict`, the last NaN if there is one, as in PyTorch.
Value best_tap(Value taps, int64_t axis) {
  Builder& b = taps.builder();
  const Value first = emit(Op::ArgMax, {taps}, {{"axis", axis}, {"keepdims", 1}});
  if (!b.strict() || !is_float(taps.dtype())) return first;
  const Value order = iota_along(b, taps.dim(axis), axis, taps.rank());
  const Value last_nan = reduce_max(where(is_nan(taps), order, -1), {axis}, true);
  return where(less(last_nan, 0), first, last_nan);
}

}  // namespace

Sliding Sliding::from(const Attributes& attributes, Ints kernel) {
  require(!attributes.has("auto_pad") && !attributes.has("output_shape") &&
              attributes.int_or("ceil_mode", 0) == 0,
          "its padding is not stated");
  const size_t rank = kernel.size();
  const Ints pads = attributes.ints_or("pads", Ints(2 * rank, 0));
  const Ints strides = attributes.ints_or("strides", Ints(rank, 1));
  const Ints dilations = attributes.ints_or("dilations", Ints(rank, 1));
  require(pads.size() == 2 * rank && strides.size() == rank && dilations.size() == rank,
          "its pads, strides or dilations are for another number of axes");
  const auto middle = pads.begin() + static_cast<int64_t>(rank);
  return {std::move(kernel), strides, dilations, Ints(pads.begin(), middle),
          Ints(middle, pads.end())};
}

Attributes Sliding::attributes() const {
  Ints pads = before;
  pads.insert(pads.end(), after.begin(), after.end());
  Attributes result{{"kernel_shape", kernel}, {"strides", strides}, {"pads", pads}};
  if (dilations != Ints(kernel.size(), 1)) result.set("dilations", dilations);
  return result;
}

Dims Sliding::counts(const Dims& sizes) const {
  Dims result;
  for (int64_t i = 0; i < rank(); ++i) {
    result.push_back(floor_div(sizes[i] + (before[i] + after[i] - extent(i)), strides[i]) + 1);
  }
  return result;
}

Dims trailing_sizes(Value x, int64_t count) {
  require(count <= x.rank(), "the input has too few axes");
  return {x.shape().end() - count, x.shape().end()};
}

Dims leading_sizes(Value x, int64_t trailing_count) {
  require(trailing_count <= x.rank(), "the input has too few axes");
  return {x.shape().begin(), x.shape().end() - trailing_count};
}

Dims joined(Dims first, const Dims& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::vector<Windows> sliding_windows(Builder& b, const Dims& sizes, const Sliding& sliding) {
  const Dims counts = sliding.counts(sizes);
  std::vector<Windows> windows;
  for (int64_t i = 0; i < sliding.rank(); ++i) {
    const Value raw = tap_positions(b, counts[i], sliding, i) - sliding.before[i];
    if (sliding.before[i] == 0 && sliding.after[i] == 0) {
      windows.push_back({raw, Value()});
      continue;
    }
    // A tap before the start stands for the window's first real one, which wins a tie with it.
    const Value first_real = remainder(raw, sliding.dilations[i]);
    const Value positions = minimum(maximum(raw, first_real), sizes[i] - 1);
    windows.push_back({positions, equal(positions, raw)});
  }
  return windows;
}

Windows adaptive_windows(Builder& b, const Dim& size, const Dim& count) {
  const Value window = iota_along(b, count, 0, 2);
  const Value start = window * size / count;
  if (count == 1) return {iota_along(b, size, 1, 2), Value()};
  if (!(count == 0) && mod(size, count) == 0) {
    return {start + iota_along(b, floor_div(size, count), 1, 2), Value()};
  }
  const Value last = (window * size + (size - 1)) / count;
  const Value raw = start + iota_along(b, ceil_div(size, max(count, 1)) + 1, 1, 2);
  return {minimum(raw, last), less_equal(raw, last)};
}

Value window_sums(Value x, const std::vector<Windows>& windows) {
  int64_t axis = x.rank() - std::ssize(windows);
  for (const Windows& along : windows) {
    x = reduce_sum(take_windows(x, axis, along, 0), {axis + 1});
    ++axis;
  }
  return x;
}

Value window_sizes(const std::vector<Windows>& windows) {
  Builder& b = windows.front().positions.builder();
  Value sizes = b.integer(1);
  for (const Windows& along : windows) {
    const Value taps = along.inside ? reduce_sum(cast(along.inside, DType::I64), {1})
                                    : b.sizes({along.positions.dim(1)});
    sizes = unsqueeze(sizes, {sizes.rank()}) * taps;
  }
  return sizes;
}

Value window_max(Value x, const std::vector<Windows>& windows) {
  int64_t axis = x.rank() - std::ssize(windows);
  for (const Windows& along : windows) {
    x = reduce_max(take_windows(x, axis, along, lowest(x.dtype())), {axis + 1});
    ++axis;
  }
  return x;
}

// Axis by axis from the last, so that a tie goes to the first position in row-major order.
Maxima window_maxima(Value x, const std::vector<Windows>& windows) {
  Builder& b = x.builder();
  const Dims sizes = trailing_sizes(x, std::ssize(windows));
  Value indices = expand(reshape(iota(b, product(sizes)), sizes), x.shape());
  int64_t axis = x.rank();
  for (auto along = windows.rbegin(); along != windows.rend(); ++along) {
    --axis;
    const int64_t tap_axis = axis + 1;
    const Value taps = take_windows(x, axis, *along, lowest(x.dtype()));
    const Value best = best_tap(taps, tap_axis);
    x = b.strict() ? squeeze(gather_elements(taps, best, tap_axis), {tap_axis})
                   : reduce_max(taps, {tap_axis});
    indices = gather(indices, along->positions, axis);
    indices = squeeze(gather_elements(indices, best, tap_axis), {tap_axis});
  }
  return {x, indices};
}

Value extract_patches(Value x, const Sliding& sliding) {
  const int64_t rank = sliding.rank();
  const int64_t first = x.rank() - rank;
  const Dims counts = sliding.counts(trailing_sizes(x, rank));
  const Dims none(first, Dim(0));
  x = pad(x, joined(none, to_dims(sliding.before)), joined(none, to_dims(sliding.after)));
  for (int64_t i = rank - 1; i >= 0; --i) {
    x = gather(x, swap_axes(tap_positions(x.builder(), counts[i], sliding, i), 0, 1), first + i);
  }
  Ints order = axis_range(0, first);
  for (int64_t i = 0; i < rank; ++i) order.push_back(first + 2 * i);
  for (int64_t i = 0; i < rank; ++i) order.push_back(first + 2 * i + 1);
  return transpose(x, order);
}

// Each result gathers the one window, if any, that reaches it with a given tap.
Value overlap_add(Value patches, const Sliding& sliding, const Dims& sizes) {
  Builder& b = patches.builder();
  const int64_t rank = sliding.rank();
  const Dims counts = trailing_sizes(patches, rank);
  Dims merged = leading_sizes(patches, 2 * rank);
  const int64_t first = std::ssize(merged);
  Ints order = axis_range(0, first);
  std::vector<Windows> sources;
  for (int64_t i = 0; i < rank; ++i) {
    order.insert(order.end(), {first + i, first + rank + i});
    merged.push_back(counts[i] * sliding.kernel[i]);
    const Value tap = iota_along(b, sliding.kernel[i], 1, 2);
    const Value start =
        iota_along(b, sizes[i], 0, 2) + sliding.before[i] - tap * sliding.dilations[i];
    const Value window = clamp(start / sliding.strides[i], 0, counts[i] - 1);
    sources.push_back({tap * counts[i] + window, equal(window * sliding.strides[i], start)});
  }
  return window_sums(reshape(transpose(patches, order), merged), sources);
}

}  // namespace opcast
