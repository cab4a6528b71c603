// Joining tensors, and moving elements along axes and diagonals.
#include <algorithm>

#include "aten/parts/reducing.h"
#include "aten/rule.h"

namespace opcast {
namespace {

Values operands_of(const Call& c) {
  require(!c.at(0).items().empty(), "its list of tensors is empty");
  DType dtype = c.at(0).items().front().tensor().dtype();
  for (const Value x : c.at(0).tensors()) dtype = promote_types(dtype, x.dtype());
  Values tensors = c.at(0).tensors();
  for (Value& x : tensors) x = cast(x, dtype);
  return tensors;
}

// A tensor of shape [0] joins with any shape.
Value concatenated(Values parts, int64_t axis) {
  const Value first = parts.front();
  std::erase_if(parts, [](Value x) { return x.shape() == Dims{0}; });
  return parts.empty() ? first : concat(parts, axis);
}

Rule stacking(const char* at_least, int64_t axis) {
  return [=](const Call& c) -> Arg {
    const Values parts = c.aten(at_least, {operands_of(c)}).tensors();
    return concatenated(parts, std::min(axis, parts.front().rank() - 1));
  };
}

Arg lower_column_stack(const Call& c) {
  Values parts = operands_of(c);
  for (Value& x : parts) x = x.rank() < 2 ? reshape(x, {x.numel(), 1}) : x;
  return concatenated(parts, 1);
}

Arg lower_block_diag(const Call& c) {
  Values blocks = c.aten("atleast_2d", {operands_of(c)}).tensors();
  Dim width = 0;
  for (const Value block : blocks) width = width + block.dim(1);
  Dim before = 0;
  for (Value& block : blocks) {
    const Dim end = before + block.dim(1);
    block = pad(block, {0, before}, {0, width - end});
    before = end;
  }
  return concat(blocks, 0);
}

Value rolled(Value x, const Dim& shift, int64_t axis) {
  if (x.rank() == 0 || x.dim(axis) == 0) return x;
  const Dim size = x.dim(axis);
  const Dim cut = mod(-shift, max(size, 1));
  if (cut == 0) return x;
  const Values halves = {narrow(x, axis, cut, size - cut), narrow(x, axis, 0, cut)};
  return concat(halves, axis);
}

Arg lower_roll(const Call& c) {
  Value x = c.self();
  const Dims shifts = c["shifts"].dims();
  const Ints axes = c["dims"].ints();
  require(shifts.size() == std::max<size_t>(axes.size(), 1), "shifts and dims differ in length");
  if (axes.empty()) return reshape(rolled(flatten(x), shifts.front(), 0), x.shape());
  for (size_t i = 0; i < axes.size(); ++i) x = rolled(x, shifts[i], wrap_axis(axes[i], x.rank()));
  return x;
}

Arg lower_rot90(const Call& c) {
  const Value x = c.self();
  const Ints axes = c["dims"].ints();
  require(reduction_axes(c["dims"], x).size() == 2 && axes.size() == 2, "it needs two axes");
  switch (mod(c["k"].dim(), 4).value()) {
    case 1:
      return swap_axes(flip(x, {axes[1]}), axes[0], axes[1]);
    case 2:
      return flip(x, axes);
    case 3:
      return swap_axes(flip(x, {axes[0]}), axes[0], axes[1]);
    default:
      return x;
  }
}

// The other axes in order, and then these two.
Ints matrix_last(int64_t rank, int64_t rows, int64_t columns) {
  const Ints matrix = {wrap_axis(rows, rank), wrap_axis(columns, rank)};
  require(matrix[0] != matrix[1], "the two axes of the diagonal are the same");
  Ints order = axis_range(0, rank);
  std::erase_if(order, [&](int64_t axis) { return axis == matrix[0] || axis == matrix[1]; });
  order.insert(order.end(), matrix.begin(), matrix.end());
  return order;
}

Value restore_axes(Value x, const Ints& order) {
  Ints inverse(order.size());
  for (int64_t axis = 0; axis < std::ssize(order); ++axis) inverse[order[axis]] = axis;
  return transpose(x, inverse);
}

// A stack of matrices with each matrix flattened, and where its diagonal lies.
struct Diagonal {
  Value matrices, flat, positions;

  Diagonal(Value stacked, int64_t offset) : matrices(stacked) {
    const Dim rows = stacked.dim(-2);
    const Dim columns = stacked.dim(-1);
    Dims shape(stacked.shape().begin(), stacked.shape().end() - 1);
    shape.back() = rows * columns;
    flat = reshape(stacked, shape);
    const Dim length =
        max(offset >= 0 ? min(rows, columns - offset) : min(rows + offset, columns), 0);
    positions = iota(stacked.builder(), length) * (columns + 1) +
                (offset >= 0 ? Dim(offset) : -columns * offset);
  }

  Value read() const { return gather(flat, positions, -1); }
  Value written(Value values) const {
    if (values.numel() == 0) return matrices;
    return reshape(scatter_elements(flat, expand(positions, values.shape()), values, -1),
                   matrices.shape());
  }
};

Arg lower_diagonal(const Call& c) {
  const Value x = c.self();
  return Diagonal(transpose(x, matrix_last(x.rank(), c["dim1"].integer(), c["dim2"].integer())),
                  c["offset"].integer())
      .read();
}

Arg lower_diagonal_scatter(const Call& c) {
  const Value x = c.self();
  const Ints order = matrix_last(x.rank(), c["dim1"].integer(), c["dim2"].integer());
  return restore_axes(Diagonal(transpose(x, order), c["offset"].integer())
                          .written(cast(c.tensor("src"), x.dtype())),
                      order);
}

Arg lower_diag_embed(const Call& c) {
  Builder& b = c.builder();
  const Value x = c.self();
  const Dim offset = c["offset"].dim();
  const Dim margin = max(offset, -offset);
  const Dim size = x.dim(-1) + margin;
  // Column j holds element j - offset of the diagonal, in row j - offset.
  Dims before(x.rank(), 0);
  Dims after(x.rank(), 0);
  (known_le(0, offset) ? before : after).back() = margin;
  const Value on_diagonal = equal(iota_along(b, size, 0, 2) + offset, iota(b, size));
  const Value matrices = where(on_diagonal, unsqueeze(pad(x, before, after), {-2}), 0);
  return restore_axes(matrices,
                      matrix_last(x.rank() + 1, c["dim1"].integer(), c["dim2"].integer()));
}

}  // namespace

void add_joining_rules(LoweringRules& rules) {
  rules.add({"cat", "concat", "concatenate"},
            [](const Call& c) -> Arg { return concatenated(operands_of(c), c["dim"].integer()); });
  rules.add("stack",
            [](const Call& c) -> Arg { return stack(operands_of(c), c["dim"].integer()); });
  rules.add("hstack", stacking("atleast_1d", 1));
  rules.add({"vstack", "row_stack"}, stacking("atleast_2d", 0));
  rules.add("dstack", stacking("atleast_3d", 2));
  rules.add("column_stack", lower_column_stack);
  rules.add("block_diag", lower_block_diag);

  rules.add("flip", [](const Call& c) -> Arg {
    const Value x = c.self();
    return c["dims"].ints().empty() ? x : flip(x, reduction_axes(c["dims"], x));
  });
  rules.add("fliplr", [](const Call& c) -> Arg { return flip(c.self(), {1}); });
  rules.add("flipud", [](const Call& c) -> Arg { return flip(c.self(), {0}); });
  rules.add("roll", lower_roll);
  rules.add("rot90", lower_rot90);

  rules.add({"diagonal", "diagonal_copy", "linalg_diagonal"}, lower_diagonal);
  rules.add("diagonal_scatter", lower_diagonal_scatter);
  rules.add("diag_embed", lower_diag_embed);
  rules.add("diag", [](const Call& c) -> Arg {
    return c.call(c.self().rank() == 1 ? "diag_embed" : "diagonal", {c.self(), c["diagonal"]});
  });
  rules.add("diagflat", [](const Call& c) -> Arg {
    return c.call("diag_embed", {flatten(c.self()), c["offset"]});
  });
}

}  // namespace opcast
