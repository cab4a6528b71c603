// Max, average, adaptive and fractional pooling, and unpooling.
#include <algorithm>
#include <optional>
#include <vector>

#include "aten/parts/spatial.h"

namespace opcast {
namespace {

// ceil_mode becomes padding at the end: runtimes and opsets disagree about its last window.
// That window starts inside the input, so the padding never needs to reach a whole extent.
Sliding pool_sliding(const Call& c, Value x, int64_t rank) {
  const Sliding declared = sliding_of(c, per_axis(c["kernel_size"], rank));
  if (!c.flag("ceil_mode")) return declared;
  Sliding sliding = declared;
  for (int64_t i = 0; i < rank; ++i) {
    sliding.after[i] = std::min(declared.after[i] + declared.strides[i], declared.extent(i)) - 1;
  }
  const Dims sizes = trailing_sizes(x, rank);
  const Dims with = sliding.counts(sizes);
  const Dims without = declared.counts(sizes);
  for (int64_t i = 0; i < rank; ++i) {
    if (with[i] == without[i]) sliding.after[i] = declared.after[i];
  }
  return sliding;
}

Maxima max_pool(Value x, const Sliding& sliding) {
  Builder& b = x.builder();
  const Dims sizes = trailing_sizes(x, sliding.rank());
  // Only a dilated window can lie wholly in the padding, where MaxPool is not defined.
  const bool dilated = sliding.dilations != Ints(sliding.rank(), 1);
  bool awkward = false;
  for (int64_t i = 0; dilated && i < sliding.rank(); ++i) {
    awkward |= sliding.after[i] >= sliding.kernel[i] || sliding.before[i] >= sliding.kernel[i] ||
               (sliding.before[i] > 0 && known_lt(sizes[i], sliding.dilations[i]));
  }
  if (awkward) return window_maxima(x, sliding_windows(b, sizes, sliding));
  Attributes attributes = sliding.attributes();
  const Value values = emit(Op::MaxPool, {x}, attributes);
  // A node of its own, which goes away if nothing uses the indices.
  attributes.set("storage_order", 0);
  const Values both =
      b.emit_typed(Op::MaxPool, {x}, attributes, {values.type(), {DType::I64, values.shape()}});
  return {values, remainder(both[1], product(sizes))};
}

Arg results(const Call& c, const Batched& input, const Maxima& maxima) {
  if (c.schema().results.size() == 1) return input.restore(maxima.values);
  return Args{input.restore(maxima.values), input.restore(maxima.indices)};
}

// A window of dynamic size, as in F.avg_pool2d(x, x.shape[2:]), is a reduction if it spans its
// axis.
Arg pool_whole_axes(const Call& c, int64_t rank, Op reduction) {
  const auto for_each_axis = [&](const Arg& given) {
    const Dims sizes = given.dims();
    return sizes.size() == 1 ? Dims(rank, sizes[0]) : sizes;
  };
  Value x = c.self();
  Dims kernel = for_each_axis(c["kernel_size"]);
  Dims strides = for_each_axis(c["stride"]);
  const Dims padding = for_each_axis(c["padding"]);
  const Dims dilation = for_each_axis(c["dilation"].value_or(1));
  for (int64_t i = 0; i < rank && x.rank() > rank && std::ssize(kernel) == rank; ++i) {
    if (kernel[i].is_static()) continue;
    const int64_t axis = x.rank() - rank + i;
    if (kernel[i] != x.dim(axis) || padding != Dims(rank, 0) || dilation != Dims(rank, 1)) break;
    x = reduce(reduction, x, {axis}, true);
    kernel[i] = 1;
    if (i < std::ssize(strides)) strides[i] = 1;
  }
  require(is_static(kernel) && is_float(x.dtype()) && !c.has("divisor_override") &&
              c.schema().results.size() == 1,
          "the window's size is known only at run time",
          "pin that axis to one size, or use adaptive pooling");
  Args arguments = c.arguments();
  arguments.at(0) = x;
  arguments.at(1) = kernel;
  arguments.at(2) = strides;
  return apply_rule(Call(c.builder(), c.schema(), arguments));
}

Arg lower_max_pool(const Call& c, int64_t rank) {
  if (!is_static(c["kernel_size"].dims())) return pool_whole_axes(c, rank, Op::ReduceMax);
  const Batched input(c.self(), rank);
  return results(c, input, max_pool(input.get(), pool_sliding(c, input.get(), rank)));
}

Value average_pool(Value x, const Sliding& sliding, bool count_padding) {
  Attributes attributes = sliding.attributes();
  const Ints none(sliding.rank(), 0);
  if (count_padding && (sliding.before != none || sliding.after != none)) {
    attributes.set("count_include_pad", 1);
  }
  return emit(Op::AveragePool, {x}, attributes);
}

Arg lower_avg_pool(const Call& c, int64_t rank) {
  if (!is_static(c["kernel_size"].dims())) return pool_whole_axes(c, rank, Op::ReduceMean);
  const Batched input(c.self(), rank);
  Value x = input.get();
  Sliding sliding = pool_sliding(c, x, rank);
  if (c.has("divisor_override")) {
    const int64_t divisor = c["divisor_override"].integer();
    require(divisor != 0, "the divisor is zero");
    if (!is_float(x.dtype())) {
      const auto windows = sliding_windows(c.builder(), trailing_sizes(x, rank), sliding);
      return input.restore(window_sums(x, windows) / divisor);
    }
    const auto area = static_cast<double>(product(to_dims(sliding.kernel)).value());
    return input.restore(average_pool(x, sliding, true) * (area / static_cast<double>(divisor)));
  }
  const bool count_padding = c.flag("count_include_pad");
  if (sliding.before == sliding.after)
    return input.restore(average_pool(x, sliding, count_padding));
  // The declared padding counts, and the overhang of ceil_mode does not.
  if (count_padding) {
    const Dims declared = joined({0, 0}, to_dims(sliding.before));
    x = pad(x, declared, declared);
    for (int64_t i = 0; i < rank; ++i) sliding.after[i] -= sliding.before[i];
    sliding.before.assign(rank, 0);
  }
  return input.restore(average_pool(x, sliding, false));
}

Dims output_sizes(const Call& c, int64_t rank) {
  Dims sizes = c["output_size"].dims();
  if (sizes.size() == 1) sizes = Dims(rank, sizes.front());
  require(std::ssize(sizes) == rank, "output_size needs one value for each spatial axis");
  return sizes;
}

// The plain pool that does the same, if the output sizes divide the input's.
std::optional<Sliding> even_sliding(const Dims& sizes, const Dims& counts) {
  Ints kernel;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (counts[i] == 0) return std::nullopt;
    const Dim ratio = sizes[i] == counts[i] ? Dim(1) : floor_div(sizes[i], counts[i]);
    if (!ratio.is_static() || ratio == 0 || !(ratio * counts[i] == sizes[i])) return std::nullopt;
    kernel.push_back(ratio.value());
  }
  return Sliding::from({{"strides", kernel}}, kernel);
}

std::vector<Windows> uneven_windows(Builder& b, const Dims& sizes, const Dims& counts) {
  std::vector<Windows> windows;
  windows.reserve(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) {
    windows.push_back(adaptive_windows(b, sizes[i], counts[i]));
  }
  return windows;
}

// The axes that shrink to one element, if all others stay as they are.
std::optional<Ints> collapsed_axes(const Dims& sizes, const Dims& counts) {
  Ints axes;
  for (int64_t i = 0; i < std::ssize(sizes); ++i) {
    if (sizes[i] == counts[i]) continue;
    if (!(counts[i] == 1)) return std::nullopt;
    axes.push_back(i + 2);
  }
  return axes;
}

Value adaptive_average(Value x, const Dims& counts) {
  const Dims sizes = trailing_sizes(x, std::ssize(counts));
  if (sizes == counts) return x;
  if (product(counts) == 0)
    return full(x.builder(), joined({x.dim(0), x.dim(1)}, counts), 0, x.dtype());
  if (product(counts) == 1) return emit(Op::GlobalAveragePool, {x});
  if (const auto sliding = even_sliding(sizes, counts)) return average_pool(x, *sliding, false);
  if (const auto axes = collapsed_axes(sizes, counts)) return reduce_mean(x, *axes, true);
  const std::vector<Windows> windows = uneven_windows(x.builder(), sizes, counts);
  const DType wide = compute_type(x.dtype());
  return cast(window_sums(cast(x, wide), windows) / cast(window_sizes(windows), wide), x.dtype());
}

Arg lower_adaptive_avg_pool(const Call& c, int64_t rank) {
  const Batched input(c.self(), rank);
  return input.restore(adaptive_average(input.get(), output_sizes(c, rank)));
}

Maxima adaptive_maxima(Value x, const Dims& counts) {
  Builder& b = x.builder();
  const Dims sizes = trailing_sizes(x, std::ssize(counts));
  if (product(counts) == 0) {
    const Dims shape = joined({x.dim(0), x.dim(1)}, counts);
    return {full(b, shape, 0, x.dtype()), full(b, shape, 0, DType::I64)};
  }
  if (const auto sliding = even_sliding(sizes, counts)) return max_pool(x, *sliding);
  Maxima maxima = window_maxima(x, uneven_windows(b, sizes, counts));
  if (const auto axes = collapsed_axes(sizes, counts)) maxima.values = reduce_max(x, *axes, true);
  return maxima;
}

Arg lower_adaptive_max_pool(const Call& c, int64_t rank) {
  const Batched input(c.self(), rank);
  return results(c, input, adaptive_maxima(input.get(), output_sizes(c, rank)));
}

// Where each window starts, as [batch, channels, count]. `sample` is [batch, channels, 1].
Value fractional_starts(Value sample, const Dim& size, const Dim& count, int64_t kernel) {
  Builder& b = sample.builder();
  const DType dtype = sample.dtype();
  const Value window = iota(b, count);
  const Value stride = cast(b.size(size - kernel), dtype) / max(count - 1, 1);
  const Value starts =
      cast((cast(window, dtype) + sample) * stride, DType::I64) - cast(sample * stride, DType::I64);
  return where(equal(window, count - 1), size - kernel, starts);
}

// Every channel has windows of its own, so they are gathered from the flattened image.
Arg lower_fractional_max_pool(const Call& c, int64_t rank) {
  Builder& b = c.builder();
  const Batched input(c.self(), rank);
  const Value x = input.get();
  const Ints kernel = per_axis(c["kernel_size"], rank);
  const Dims counts = output_sizes(c, rank);
  const Dims planes{x.dim(0), x.dim(1)};
  const Value samples = narrow(c.tensor("random_samples"), 0, 0, x.dim(0));
  Value corners = full(b, planes, 0, DType::I64);
  Value offsets = b.integer(0);
  for (int64_t i = 0; i < rank; ++i) {
    // The samples come as (width, height) in two dimensions, and in axis order in three.
    const Value sample = narrow(samples, 2, rank == 2 ? 1 - i : i, 1);
    const Value starts = fractional_starts(sample, x.dim(i + 2), counts[i], kernel[i]);
    corners = unsqueeze(corners, {i + 2}) * x.dim(i + 2) + unsqueeze(starts, axis_range(2, i + 2));
    offsets = unsqueeze(offsets, {i}) * x.dim(i + 2) + iota(b, kernel[i]);
  }
  const int64_t taps = rank + 2;
  const Value positions = unsqueeze(corners, {taps}) + flatten(offsets);
  const Value pixels = reshape(x, joined(planes, {product(trailing_sizes(x, rank))}));
  const Value listed = reshape(positions, joined(planes, {product(counts) * offsets.numel()}));
  const Value windows = reshape(gather_elements(pixels, listed, 2), positions.shape());
  const Maxima best = window_maxima(windows, {adaptive_windows(b, offsets.numel(), 1)});
  const Value indices = gather_elements(positions, best.indices, taps);
  return results(c, input, {squeeze(best.values, {taps}), squeeze(indices, {taps})});
}

Arg lower_max_unpool(const Call& c, int64_t rank) {
  const Value x = c.self();
  const Dims sizes = output_sizes(c, rank);
  const Dims planes = leading_sizes(x, rank);
  const Dims listed = joined(planes, {product(trailing_sizes(x, rank))});
  const Value zeros = full(c.builder(), joined(planes, {product(sizes)}), 0, x.dtype());
  const Value placed = scatter_elements(zeros, reshape(c.tensor("indices"), listed),
                                        reshape(x, listed), std::ssize(planes));
  return reshape(placed, joined(planes, sizes));
}

Arg lower_max_pool_gradient(const Call& c) {
  const Value x = c.tensor("self");
  const Value gradient = c.tensor("grad_output");
  const Dims planes = leading_sizes(x, 2);
  const Dims listed = joined(planes, {product(trailing_sizes(gradient, 2))});
  const Value zeros =
      full(c.builder(), joined(planes, {product(trailing_sizes(x, 2))}), 0, x.dtype());
  const Value sums = c.call(
      "scatter_add", {zeros, -1, reshape(c.tensor("indices"), listed), reshape(gradient, listed)});
  return reshape(sums, x.shape());
}

}  // namespace

void add_pooling_rules(LoweringRules& rules) {
  rules.add("max_pool2d_with_indices_backward", lower_max_pool_gradient);
  for (int64_t rank = 1; rank <= 3; ++rank) {
    const auto add = [&](const char* stem, Arg (*rule)(const Call&, int64_t),
                         const char* end = "") {
      rules.add(cat(stem, rank, "d", end), [rule, rank](const Call& c) { return rule(c, rank); });
    };
    add("max_pool", lower_max_pool);
    add("max_pool", lower_max_pool, "_with_indices");
    add("avg_pool", lower_avg_pool);
    add("adaptive_avg_pool", lower_adaptive_avg_pool);
    add("adaptive_max_pool", lower_adaptive_max_pool);
    if (rank == 1) continue;
    add("_adaptive_avg_pool", lower_adaptive_avg_pool);
    add("fractional_max_pool", lower_fractional_max_pool);
    add("max_unpool", lower_max_unpool);
  }
}

}  // namespace opcast
