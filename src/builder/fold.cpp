#include "builder/fold.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <utility>

#include "builder/fold_arithmetic.h"
#include "builder/ops.h"
#include "tensor/elements.h"
#include "tensor/strided.h"

namespace opcast {
namespace {

using Tensors = std::vector<Tensor>;

// A larger tensor that only repeats or counts is better made at run time than stored.
constexpr int64_t kMostRepeatedElements = int64_t{1} << 15;
// Reading a recipe recurses through its steps.
constexpr int64_t kMostRecipeSteps = 256;

Ints ints_operand(const Node& node, size_t index) {
  const Tensor& tensor = constant_operand(node, index);
  count_within(tensor.shape(), kMostComputedElements);
  return tensor.ints();
}

size_t axis_index(int64_t axis, const Tensor& x) {
  require(x.rank() > 0, "a scalar has no axis");
  return static_cast<size_t>(wrap_axis(axis, x.rank()));
}

size_t axis_of(const Node& node, const Tensor& x) {
  return axis_index(node.attributes.int_or("axis", 0), x);
}

int64_t wrap_index(int64_t index, int64_t size) {
  require(index >= -size && index < size, "an index is out of range");
  return index < 0 ? index + size : index;
}

Tensor slice_axis(const Tensor& x, size_t axis, int64_t start, int64_t count, int64_t step = 1) {
  return x.sliced(static_cast<int64_t>(axis), start, count, step);
}

std::vector<std::byte> bytes_of(const Tensor& x) {
  const int64_t count = count_within(x.shape(), kMostComputedElements);
  std::vector<std::byte> bytes(x.bytes());
  x.read(0, count, bytes.data());
  x.elements().verify();
  return bytes;
}

// A small result is computed now, which keeps recipes short. A plain view of a weight stays one, so
// that the writer can see what it is tied to.
Tensor settled(const Tensor& x) {
  const bool is_weight = !x.elements().is_computed() && x.elements().steps() <= 3;
  if (x.numel() > 1024 || is_weight || x.elements().memory() != nullptr) {
    require(x.elements().steps() <= kMostRecipeSteps, "a constant's recipe is too long");
    return x;
  }
  return Tensor::from_bytes(x.dtype(), x.shape(), bytes_of(x));
}

// Runs of `run` elements, starting at each of `starts` in turn.
Tensor picked(const Tensor& x, const Ints& starts, int64_t run, const Ints& shape) {
  const size_t item = byte_size(x.dtype());
  const Tensor source = x.numel() <= kMostComputedElements
                            ? Tensor::from_bytes(x.dtype(), x.shape(), bytes_of(x))
                            : x;
  std::vector<std::byte> bytes(starts.size() * static_cast<size_t>(run) * item);
  for (size_t i = 0; i < starts.size(); ++i) {
    source.read(starts[i], run, bytes.data() + i * static_cast<size_t>(run) * item);
  }
  source.elements().verify();
  return Tensor::from_bytes(x.dtype(), shape, std::move(bytes));
}

Tensor repeated(const Tensor& x, const Ints& shape) {
  count_within(shape, std::max(kMostRepeatedElements, x.numel()));
  return x.expanded(shape);
}

Tensor fold_cast(const Tensor& x, DType to) {
  // Weights that are stored narrow are meant to keep the file small; half floats may double.
  if (byte_size(to) > 2 * byte_size(x.dtype())) count_within(x.shape(), kMostComputedElements);
  const bool is_quantised_weight = (x.dtype() == DType::I8 || is_float8(x.dtype())) &&
                                   x.rank() >= 2 && x.numel() >= 1024 &&
                                   !x.elements().is_computed();
  require(!is_quantised_weight || byte_size(to) == 1, "a quantised weight stays so");
  return x.cast(to);
}

Tensor fold_transpose(const Node& node, const Tensor& x) {
  Ints reversed = axis_range(0, x.rank());
  std::ranges::reverse(reversed);
  return x.permuted(node.attributes.ints_or("perm", reversed));
}

Tensor fold_slice(const Node& node, Tensor x) {
  const Ints starts = ints_operand(node, 1);
  const Ints ends = ints_operand(node, 2);
  const Ints axes = node.input(3) ? ints_operand(node, 3) : axis_range(0, std::ssize(starts));
  const Ints steps = node.input(4) ? ints_operand(node, 4) : Ints(starts.size(), 1);
  require(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "a slice's operands differ in length");
  for (size_t i = 0; i < starts.size(); ++i) {
    const size_t axis = axis_index(axes[i], x);
    const int64_t size = x.shape()[axis];
    if (size == 0) continue;
    const int64_t step = std::clamp(steps[i], -size, size);
    require(step != 0, "a slice's step is zero");
    const auto bound = [&](int64_t index, int64_t lowest) {
      return std::clamp(index < 0 ? index + size : index, lowest, step > 0 ? size : size - 1);
    };
    const int64_t start = bound(starts[i], 0);
    const int64_t end = bound(ends[i], step > 0 ? 0 : -1);
    const int64_t distance = std::max<int64_t>(step > 0 ? end - start : start - end, 0);
    x = slice_axis(x, axis, start, (distance + std::abs(step) - 1) / std::abs(step), step);
  }
  return x;
}

Tensors fold_split(const Node& node, const Tensor& x) {
  const size_t axis = axis_of(node, x);
  Tensors parts;
  int64_t start = 0;
  for (const int64_t length : ints_operand(node, 1)) {
    parts.push_back(slice_axis(x, axis, start, length));
    start += length;
  }
  return parts;
}

Tensor fold_concat(const Node& node) {
  Tensors parts;
  int64_t total = 0;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    parts.push_back(constant_operand(node, i));
    total += parts.back().numel();
  }
  Values distinct = node.inputs;
  std::ranges::sort(distinct, std::less<>(), &Value::get);
  if (std::ranges::adjacent_find(distinct) != distinct.end()) {
    count_within({total}, kMostComputedElements);
  }
  return Tensor::concatenated(parts, node.attributes.int_or("axis", 0));
}

Tensor fold_tile(const Node& node, const Tensor& x) {
  const Ints repeats = ints_operand(node, 1);
  require(repeats.size() == x.shape().size(), "a tile needs one count for each axis");
  Ints spaced;
  Ints paired;
  for (size_t axis = 0; axis < repeats.size(); ++axis) {
    spaced.insert(spaced.end(), {1, x.shape()[axis]});
    paired.insert(paired.end(), {repeats[axis], x.shape()[axis]});
  }
  const Tensor tiles = repeated(x.reshaped(spaced), paired);
  Ints shape = x.shape();
  for (size_t axis = 0; axis < repeats.size(); ++axis) shape[axis] *= repeats[axis];
  return tiles.reshaped(shape);
}

Tensor fold_pad(const Node& node, Tensor x) {
  const Ints pads = ints_operand(node, 1);
  const size_t rank = x.shape().size();
  require(node.attributes.string_or("mode", "constant") == "constant" && !node.input(3) &&
              pads.size() == 2 * rank,
          "only constant padding folds");
  const Tensor fill = node.input(2) ? constant_operand(node, 2).reshaped({})
                                    : Tensor::from_ints(x.dtype(), {}, {0});
  for (size_t axis = 0; axis < rank; ++axis) {
    const auto border = [&](int64_t width) {
      Ints shape = x.shape();
      shape[axis] = width;
      return repeated(fill, shape);
    };
    x = Tensor::concatenated({border(pads[axis]), x, border(pads[rank + axis])},
                             static_cast<int64_t>(axis));
  }
  return x;
}

Tensor fold_range(const Node& node, const Tensor& start) {
  const Tensor bounds =
      Tensor::concatenated({start.reshaped({1}), constant_operand(node, 1).reshaped({1}),
                            constant_operand(node, 2).reshaped({1})},
                           0);
  const Floats numbers = bounds.floats();
  const double steps = std::ceil((numbers[1] - numbers[0]) / numbers[2]);
  require(std::isfinite(steps) && steps <= kMostRepeatedElements, "a range is too long to fold");
  Floats values(static_cast<size_t>(std::max(steps, 0.0)));
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = numbers[0] + static_cast<double>(i) * numbers[2];
  }
  const auto is_exact = [](double number) { return std::abs(number) < 0x1p50; };
  require(is_float(start.dtype()) || std::ranges::all_of(numbers, is_exact),
          "a range's bounds are too large to fold");
  return Tensor::from_floats(start.dtype(), {std::ssize(values)}, values);
}

Tensor fold_gather(const Node& node, const Tensor& x) {
  const size_t axis = axis_of(node, x);
  const int64_t size = x.shape()[axis];
  const Ints& index_shape = constant_operand(node, 1).shape();
  Ints indices = ints_operand(node, 1);
  for (int64_t& index : indices) index = wrap_index(index, size);
  Ints shape = x.shape();
  const auto place = shape.erase(shape.begin() + static_cast<ptrdiff_t>(axis));
  shape.insert(place, index_shape.begin(), index_shape.end());

  // Consecutive rows, as of a table of positions, are a slice and stay lazy.
  const int64_t first = indices.empty() ? 0 : indices.front();
  if (indices == axis_range(first, first + std::ssize(indices))) {
    return slice_axis(x, axis, first, std::ssize(indices)).reshaped(shape);
  }
  count_within(shape, kMostComputedElements);
  const int64_t run = row_major_strides(x.shape())[axis];
  Ints starts;
  for (int64_t outer = 0; outer < x.numel(); outer += size * run) {
    for (const int64_t index : indices) starts.push_back(outer + index * run);
  }
  return picked(x, starts, run, shape);
}

// Where in `x` each index of GatherElements or ScatterElements points.
Ints element_positions(const Node& node, const Tensor& x) {
  const size_t axis = axis_of(node, x);
  const Ints& shape = constant_operand(node, 1).shape();
  require(shape.size() == x.shape().size(), "indices differ from their tensor in rank");
  const Ints strides = row_major_strides(x.shape());
  Ints positions = ints_operand(node, 1);
  for (size_t i = 0; i < positions.size(); ++i) {
    auto rest = static_cast<int64_t>(i);
    const int64_t index = std::exchange(positions[i], 0);
    for (size_t d = shape.size(); d-- > 0; rest /= shape[d]) {
      positions[i] += wrap_index(d == axis ? index : rest % shape[d], x.shape()[d]) * strides[d];
    }
  }
  return positions;
}

// The blocks of `x` that the indices of GatherND or ScatterND point to.
struct Blocks {
  Ints starts;
  int64_t run = 0;
  Ints shape;  // of all of them together
};

Blocks indexed_blocks(const Node& node, const Tensor& x) {
  Ints shape = constant_operand(node, 1).shape();
  require(node.attributes.int_or("batch_dims", 0) == 0 && !shape.empty() && shape.back() > 0 &&
              shape.back() <= x.rank(),
          "these indices do not fold");
  const auto depth = static_cast<size_t>(shape.back());
  shape.pop_back();
  shape.insert(shape.end(), x.shape().begin() + static_cast<ptrdiff_t>(depth), x.shape().end());
  count_within(shape, kMostComputedElements);
  const Ints strides = row_major_strides(x.shape());
  const Ints indices = ints_operand(node, 1);
  Ints starts(indices.size() / depth);
  for (size_t i = 0; i < indices.size(); ++i) {
    starts[i / depth] += wrap_index(indices[i], x.shape()[i % depth]) * strides[i % depth];
  }
  return {std::move(starts), strides[depth - 1], std::move(shape)};
}

Tensor scattered(const Node& node, const Tensor& x, const Blocks& blocks) {
  const Tensor& updates = constant_operand(node, 2);
  require(node.attributes.string_or("reduction", "none") == "none" &&
              updates.dtype() == x.dtype() && updates.shape() == blocks.shape,
          "this scatter does not fold");
  const auto item = static_cast<int64_t>(byte_size(x.dtype()));
  std::vector<std::byte> bytes = bytes_of(x);
  const std::vector<std::byte> fresh = bytes_of(updates);
  auto next = fresh.begin();
  for (const int64_t start : blocks.starts) {
    std::copy_n(next, blocks.run * item, bytes.begin() + start * item);
    next += blocks.run * item;
  }
  return Tensor::from_bytes(x.dtype(), x.shape(), std::move(bytes));
}

Tensor fold_trilu(const Node& node, const Tensor& x) {
  const Ints diagonal = node.input(1) ? ints_operand(node, 1) : Ints{0};
  require(x.rank() >= 2 && diagonal.size() == 1, "a triangle needs a matrix and one diagonal");
  const bool upper = node.attributes.int_or("upper", 1) != 0;
  const int64_t rows = x.shape().end()[-2];
  const int64_t columns = x.shape().back();
  const auto item = static_cast<int64_t>(byte_size(x.dtype()));
  std::vector<std::byte> bytes = bytes_of(x);
  for (int64_t i = 0; i < x.numel(); ++i) {
    const int64_t above = i % columns - i / columns % rows;
    if (upper ? above < diagonal[0] : above > diagonal[0]) {
      std::fill_n(bytes.begin() + i * item, item, std::byte{0});
    }
  }
  return Tensor::from_bytes(x.dtype(), x.shape(), std::move(bytes));
}

// A weight times or over one number, or one for each position along an axis, stays lazy.
std::optional<Tensor> fold_scaling(const Node& node) {
  const bool swapped =
      node.op == Op::Mul && constant_operand(node, 1).numel() > constant_operand(node, 0).numel();
  const Tensor& x = constant_operand(node, swapped ? 1 : 0);
  const Tensor& by = constant_operand(node, swapped ? 0 : 1);
  if (!is_float(x.dtype()) || x.numel() <= kMostRepeatedElements ||
      by.numel() > kMostRepeatedElements || broadcast_sizes(x.shape(), by.shape()) != x.shape()) {
    return std::nullopt;
  }
  const auto along = std::ranges::find(by.shape(), by.numel());
  if (by.numel() != 1 && along == by.shape().end()) return std::nullopt;
  Floats factors = by.floats();
  if (node.op == Op::Div) {
    // A reciprocal in double rounds to the same quotient only in a narrower type.
    if (x.dtype() == DType::F64) return std::nullopt;
    for (double& factor : factors) factor = 1 / factor;
  }
  return x.scaled(std::move(factors), along - by.shape().end());
}

std::optional<Tensor> fold_one(const Node& node) {
  const Tensor& x = constant_operand(node, 0);
  switch (node.op) {
    case Op::Identity:
      return x;
    case Op::Cast:
      return fold_cast(x, node.attributes.at("to").as_dtype());
    case Op::Reshape:
    case Op::Flatten:
    case Op::Squeeze:
    case Op::Unsqueeze:
      require(!node.outputs.empty(), "the result has no type");
      return x.reshaped(static_values(node.output().shape()));
    case Op::Transpose:
      return fold_transpose(node, x);
    case Op::Slice:
      return fold_slice(node, x);
    case Op::Concat:
      return fold_concat(node);
    case Op::Pad:
      return fold_pad(node, x);
    case Op::Expand:
      return repeated(x, broadcast_sizes(x.shape(), ints_operand(node, 1)));
    case Op::Tile:
      return fold_tile(node, x);
    case Op::ConstantOfShape: {
      const Attribute* fill = node.attributes.find("value");
      return repeated(
          fill ? fill->as_tensor().reshaped({}) : Tensor::from_ints(DType::F32, {}, {0}),
          ints_operand(node, 0));
    }
    case Op::Range:
      return fold_range(node, x);
    case Op::Trilu:
      return fold_trilu(node, x);
    case Op::Gather:
      return fold_gather(node, x);
    case Op::GatherElements:
      return picked(x, element_positions(node, x), 1, constant_operand(node, 1).shape());
    case Op::GatherND: {
      const Blocks blocks = indexed_blocks(node, x);
      return picked(x, blocks.starts, blocks.run, blocks.shape);
    }
    case Op::ScatterElements:
      return scattered(node, x, {element_positions(node, x), 1, constant_operand(node, 1).shape()});
    case Op::ScatterND:
      return scattered(node, x, indexed_blocks(node, x));
    case Op::Mul:
    case Op::Div:
      if (std::optional<Tensor> scaled = fold_scaling(node)) return scaled;
      break;
    default:
      break;
  }
  if (std::optional<Tensor> result = fold_elementwise(node)) return result;
  return fold_accumulation(node);
}

}  // namespace

std::optional<std::vector<Tensor>> fold_constants(const Node& node) {
  if (!node.input(0) || !node.input(0).constant()) return std::nullopt;
  try {
    Tensors results;
    if (node.op == Op::Split) {
      results = fold_split(node, constant_operand(node, 0));
    } else if (std::optional<Tensor> result = fold_one(node)) {
      results.push_back(*std::move(result));
    } else {
      return std::nullopt;
    }
    for (Tensor& result : results) result = settled(result);
    return results;
  } catch (const Declined&) {
    // The node stays, and does at run time whatever it does with these operands.
    return std::nullopt;
  }
}

}  // namespace opcast
