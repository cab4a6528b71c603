// Windows whose padding follows from auto_pad or ceil_mode, and the pools and folds that are sums.
#include <algorithm>

#include "formulas/numerics.h"
#include "formulas/windows.h"
#include "legalise/positions.h"
#include "legalise/rewrites.h"

namespace opcast {
namespace {

bool has_implied_padding(const Rejected& at) {
  const Attributes& given = at.attributes();
  return given.has("auto_pad") || given.has("output_shape") || given.int_or("ceil_mode", 0) != 0;
}

// The node's windows, with the padding for each axis of its input.
struct Padding {
  explicit Padding(const Rejected& at) : plain(at.attributes()) {
    for (const char* name : {"auto_pad", "ceil_mode", "output_shape"}) plain.erase(name);
    const Value x = at.input(0);
    sliding = Sliding::from(plain, plain.has("kernel_shape")
                                       ? plain.at("kernel_shape").as_ints()
                                       : static_values(trailing_sizes(at.input(1), x.rank() - 2)));
    plain.erase("pads");
    const std::string rule = at.attributes().string_or("auto_pad", "");
    const bool spreads = at.node.op == Op::ConvTranspose;
    const Ints extra = plain.ints_or("output_padding", Ints(sliding.rank(), 0));
    for (int64_t i = 0; i < sliding.rank(); ++i) {
      const Dim& wide = spreads ? at.type().shape[i + 2] : x.dim(i + 2);
      const Dim& narrow = spreads ? x.dim(i + 2) : at.type().shape[i + 2];
      const Dim total =
          max((narrow - 1) * sliding.strides[i] + sliding.extent(i) + extra.at(i) - wide, 0);
      before.push_back(rule == "SAME_UPPER"       ? floor_div(total, 2)
                       : !rule.empty() || spreads ? ceil_div(total, 2)
                                                  : Dim(sliding.before[i]));
      after.push_back(max(total - before.back(), 0));
      counted_after.push_back(rule.empty() ? min(after.back(), sliding.after[i]) : after.back());
    }
  }

  bool is_fixed() const { return is_static(before) && is_static(after); }

  Attributes as_attributes() const {
    Attributes stated = plain;
    stated.set("pads", static_values(joined({before.begin() + 2, before.end()},
                                            {after.begin() + 2, after.end()})));
    return stated;
  }

  Attributes plain;
  Sliding sliding;
  Dims before = {0, 0}, after = {0, 0};
  Dims counted_after = {0, 0};  // without the overhang of ceil_mode
};

// Runtimes want a pool's padding to be shorter than its kernel.
bool fits_attribute(const Rejected& at, const Padding& padding) {
  if (!padding.is_fixed()) return false;
  if (at.input(1)) return true;
  for (int64_t i = 0; i < padding.sliding.rank(); ++i) {
    if (max(padding.before[i + 2], padding.after[i + 2]).value() >= padding.sliding.kernel[i])
      return false;
  }
  return at.attributes().int_or("count_include_pad", 0) == 0 ||
         padding.after == padding.counted_after;
}

// The mean of a window is its sum over the number of its places that count.
Value padded_average(const Rejected& at, const Padding& padding) {
  const Value x = at.input(0);
  Dims shape = joined({1, 1}, trailing_sizes(x, x.rank() - 2));
  Dims before = padding.before;
  Dims after = padding.after;
  for (size_t i = 2; i < shape.size() && at.attributes().int_or("count_include_pad", 0) != 0; ++i) {
    shape[i] = shape[i] + std::exchange(before[i], 0) + padding.counted_after[i];
    after[i] = after[i] - padding.counted_after[i];
  }
  const Value counts = pad(full(at.b, shape, 1, x.dtype()), before, after);
  return unary(Op::AveragePool, pad(x, padding.before, padding.after), padding.plain) /
         unary(Op::AveragePool, counts, padding.plain);
}

Values state_padding(const Rejected& at) {
  if (!has_implied_padding(at)) return {};
  const Padding padding(at);
  Values inputs = at.node.inputs;
  if (at.node.op == Op::ConvTranspose) {
    if (!padding.is_fixed()) return {};
    const Value y = emit(Op::ConvTranspose, inputs, padding.as_attributes());
    return y.shape() == at.type().shape ? Values{y} : Values();
  }
  if (fits_attribute(at, padding)) return at.again(inputs, padding.as_attributes());
  if (at.node.outputs.size() > 1) return {};
  if (at.node.op == Op::AveragePool) return {padded_average(at, padding)};
  const DType dtype = inputs[0].dtype();
  const Operand lowest = is_float(dtype) ? Operand(-kInfinity) : Operand(lowest_integer(dtype));
  inputs[0] = pad(inputs[0], padding.before, padding.after, at.node.op == Op::MaxPool ? lowest : 0);
  return at.again(inputs, padding.plain);
}

Values norm_by_averaging(const Rejected& at) {
  const Padding padding(at);
  const auto power = static_cast<double>(padding.plain.int_or("p", 2));
  Attributes attributes = padding.plain;
  attributes.erase("p");
  const Value terms = pad(pow(abs(at.input(0)), power), padding.before, padding.after);
  const Value means = emit(Op::AveragePool, {terms}, attributes, at.type());
  return {pow(means * product(to_dims(padding.sliding.kernel)), 1 / power)};
}

// The block's sizes may be known only at run time, so each element is sent to its own pixel. Those
// that fall in the padding go to a spare one.
Values columns_by_scattering(const Rejected& at) {
  const Value x = at.input(0);
  const Dims image = elements_as_dims(at.input(1));
  const Dims block = elements_as_dims(at.input(2));
  const int64_t rank = std::ssize(image);
  const Sliding sliding = Sliding::from(at.attributes(), Ints(rank, 1));
  Value pixels = at.b.integer(0);
  Value inside = at.b.integer(1, DType::Bool);
  for (int64_t i = 0; i < rank; ++i) {
    const Dim room = image[i] + sliding.before[i] + sliding.after.at(i) -
                     (block.at(i) - 1) * sliding.dilations.at(i) - 1;
    const Value place =
        iota_along(at.b, block[i], i, 2 * rank) * sliding.dilations[i] +
        iota_along(at.b, floor_div(room, sliding.strides.at(i)) + 1, rank + i, 2 * rank) *
            sliding.strides[i] -
        sliding.before[i];
    inside = logical_and(inside, logical_and(greater(place, -1), less(place, image[i])));
    pixels = pixels * image[i] + place;
  }
  const Dim planes = x.dim(0) * floor_div(x.dim(1), product(block));
  const Value targets = flatten(where(inside, pixels, product(image)));
  const Value updates = reshape(x, {planes, targets.dim(0)});
  const Value sums = scatter_elements(full(at.b, {planes, product(image) + 1}, 0, x.dtype()),
                                      expand(targets, updates.shape()), updates, 1, "add");
  return {reshape(narrow(sums, 1, 0, product(image)), joined({x.dim(0), -1}, image))};
}

Values columns_by_gathering(const Rejected& at) {
  if (at.input(2).constant() == nullptr) return {};
  const Value x = at.input(0);
  const Dims image = elements_as_dims(at.input(1));
  const Sliding sliding = Sliding::from(at.attributes(), at.input(2).constant()->ints());
  const Dims shape = joined(joined({x.dim(0), at.type().shape[1]}, to_dims(sliding.kernel)),
                            sliding.counts(image));
  return {overlap_add(reshape(x, shape), sliding, image)};
}

}  // namespace

void add_stated_padding_rewrites(LegalRewrites& rewrites) {
  rewrites.add({Op::Conv, Op::ConvTranspose, Op::MaxPool, Op::AveragePool}, Tier::Respell,
               state_padding);
  rewrites.add(Op::LpPool, Tier::Decompose, norm_by_averaging);
  rewrites.add(Op::Col2Im, Tier::Decompose, columns_by_gathering);
  rewrites.add(Op::Col2Im, Tier::Detour, columns_by_scattering);
}

}  // namespace opcast
