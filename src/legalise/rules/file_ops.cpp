// The ops, and the forms of ops, that come from ONNX files and never from PyTorch.
#include <cmath>

#include "formulas/numerics.h"
#include "formulas/windows.h"
#include "legalise/positions.h"
#include "legalise/ranges.h"
#include "legalise/rewrites.h"

namespace opcast {
namespace {

Values group_norm_by_instances(const Rejected& at) {
  const Value x = at.input(0);
  const int64_t groups = at.attributes().at("num_groups").as_int();
  const Value grouped =
      reshape(x, {x.dim(0), groups, floor_div(product(trailing_sizes(x, x.rank() - 1)), groups)});
  const Value normal =
      emit(Op::InstanceNormalization,
           {grouped, full(at.b, {groups}, 1, x.dtype()), full(at.b, {groups}, 0, x.dtype())},
           {{"epsilon", at.attributes().float_or("epsilon", 1e-5)}});
  const auto per_channel = [&](size_t index) {
    return unsqueeze(at.input(index), axis_range(1, x.rank() - 1));
  };
  return {reshape(normal, x.shape()) * per_channel(1) + per_channel(2)};
}

Values response_norm_by_pooling(const Rejected& at) {
  const Value x = at.input(0);
  const Attributes& given = at.attributes();
  const int64_t size = given.at("size").as_int();
  const Value squares =
      reshape(x * x, {x.dim(0), 1, x.dim(1), product(trailing_sizes(x, x.rank() - 2))});
  const Value means =
      unary(Op::AveragePool, pad(squares, {0, 0, (size - 1) / 2, 0}, {0, 0, size / 2, 0}),
            {{"kernel_shape", Ints{size, 1}}});
  return {x /
          pow(reshape(means, x.shape()) * given.float_or("alpha", 1e-4) + given.float_or("bias", 1),
              given.float_or("beta", 0.75))};
}

Values one_hot_by_comparing(const Rejected& at) {
  const int64_t rank = at.node.output().rank();
  const int64_t axis = wrap_axis(at.attributes().int_or("axis", -1), rank);
  const Dim depth = elements_as_dims(at.input(1)).at(0);
  const Value hits = equal(unsqueeze(as_positions(at.input(0), depth), {axis}),
                           iota_along(at.b, depth, axis, rank));
  return {take(at.input(2), cast(hits, DType::I64), 0)};
}

Values space_to_depth_by_transposing(const Rejected& at) {
  const Value x = at.input(0);
  const Dim block = at.attributes().at("blocksize").as_int();
  const Dims& out = at.type().shape;
  return {reshape(
      transpose(reshape(x, {out[0], x.dim(1), out[2], block, out[3], block}), {0, 3, 5, 1, 2, 4}),
      out)};
}

Values compress_by_gathering(const Rejected& at) {
  const Value kept = squeeze(emit(Op::NonZero, {at.input(1)}), {0});
  if (!at.attributes().has("axis")) return {take(flatten(at.input(0)), kept, 0)};
  return {take(at.input(0), kept, at.attributes().at("axis").as_int())};
}

Values reverse_by_gathering(const Rejected& at) {
  const Value x = at.input(0);
  const int64_t time = at.attributes().int_or("time_axis", 0);
  Ints others = axis_range(0, x.rank());
  std::erase(others, at.attributes().int_or("batch_axis", 1));
  const Value lengths = unsqueeze(at.input(1), others);
  const Value places = iota_along(at.b, x.dim(time), time, x.rank());
  return {gather_elements(
      x, expand(where(less(places, lengths), lengths - 1 - places, places), x.shape()), time)};
}

// The number of its batch entry goes in front of each row of coordinates.
Values gather_nd_without_batch(const Rejected& at) {
  const int64_t batch_axes = at.attributes().int_or("batch_dims", 0);
  if (batch_axes == 0) return {};
  const Value indices = at.input(1);
  const Dims one_each = joined(leading_sizes(indices, 1), {1});
  Values columns;
  for (int64_t axis = 0; axis < batch_axes; ++axis)
    columns.push_back(expand(iota_along(at.b, indices.dim(axis), axis, indices.rank()), one_each));
  columns.push_back(indices);
  return {emit(Op::GatherND, {at.input(0), concat(columns, -1)})};
}

// The indices count through the whole result.
Values unpool_by_scattering(const Rejected& at) {
  const Value x = at.input(0);
  if (at.input(2)) return {};
  const Value zeros = full(at.b, {product(at.type().shape)}, 0, x.dtype());
  return {reshape(scatter_elements(zeros, flatten(at.input(1)), flatten(x), 0), at.type().shape)};
}

// Only an empty tensor can be given a size of 0.
Values reshape_without_allowzero(const Rejected& at) {
  if (at.attributes().int_or("allowzero", 0) == 0 || at.input(1).contents() != nullptr) return {};
  const Dim count = at.input(0).numel();
  if (count == 0) {
    const Value zero = at.b.integer(0, at.type().dtype);
    return {emit(Op::Expand, {zero, maximum(at.input(1), 0)}, {}, at.type())};
  }
  if (may_be_zero(count)) {
    at.b.note(NoteKind::Ambiguity, "its sizes are known only at run time, and none is taken as 0");
  }
  return at.again(at.node.inputs, {});
}

Value conjugate(Value x) {
  if (x.dim(-1) == 1) return x;
  return x * x.builder().constant(Tensor::from_floats(x.dtype(), {2}, {1, -1}));
}

// The inverse is the transform of the conjugate, conjugated. A real signal's spectrum is mirrored.
Values inverse_by_forward(const Rejected& at) {
  const std::optional<double> along = at.input(2) ? constant_number(at.input(2)) : std::nullopt;
  if (!along || at.attributes().int_or("inverse", 0) == 0) return {};
  const auto axis = static_cast<int64_t>(*along);
  Value x = at.input(0);
  const bool gives_reals = at.attributes().int_or("onesided", 0) != 0;
  const Dim length = at.input(1) ? elements_as_dims(at.input(1)).at(0) : at.node.output().dim(axis);
  if (gives_reals) {
    const Dim half = floor_div(length, 2) + 1;
    Dims after(x.rank(), 0);
    after.at(axis) = max(half - x.dim(axis), 0);
    x = narrow(pad(x, Dims(x.rank(), 0), after), axis, 0, half);
    x = concat({x, flip(conjugate(narrow(x, axis, 1, length - half)), {axis})}, axis);
  }
  const Value y = conjugate(emit(Op::DFT, {conjugate(x), Value(), at.input(2)})) / length;
  return {gives_reals ? narrow(y, -1, 0, 1) : y};
}

Values short_time_by_frames(const Rejected& at) {
  const Value x = at.input(0);
  const Value window = at.input(2);
  const Dim step = elements_as_dims(at.input(1)).at(0);
  const Dim length = window        ? window.dim(0)
                     : at.input(3) ? elements_as_dims(at.input(3)).at(0)
                                   : x.dim(1);
  const Value starts = iota_along(at.b, floor_div(x.dim(1) - length, step) + 1, 0, 2) * step;
  Value frames = take(x, starts + iota(at.b, length), 1);
  if (window) frames = frames * unsqueeze(window, {1});
  return {emit(Op::DFT, {frames, Value(), at.b.integer(2)},
               {{"onesided", at.attributes().int_or("onesided", 1)}})};
}

}  // namespace

void add_file_ops_rewrites(LegalRewrites& rewrites) {
  rewrites.add(Op::GroupNormalization, Tier::Decompose, group_norm_by_instances);
  rewrites.add(Op::LRN, Tier::Decompose, response_norm_by_pooling);
  rewrites.add(Op::OneHot, Tier::Decompose, one_hot_by_comparing);
  rewrites.add(Op::SpaceToDepth, Tier::Decompose, space_to_depth_by_transposing);
  rewrites.add(Op::Compress, Tier::Decompose, compress_by_gathering);
  rewrites.add(Op::ReverseSequence, Tier::Decompose, reverse_by_gathering);
  rewrites.add(Op::GatherND, Tier::Respell, gather_nd_without_batch);
  rewrites.add(Op::MaxUnpool, Tier::Decompose, unpool_by_scattering);
  rewrites.add(Op::Reshape, Tier::Approximate, reshape_without_allowzero);
  rewrites.add(Op::Softsign, Tier::Decompose,
               [](const Rejected& at) { return Values{at.input(0) / (abs(at.input(0)) + 1)}; });
  rewrites.add(Op::DFT, Tier::Decompose, inverse_by_forward);
  rewrites.add(Op::STFT, Tier::Decompose, short_time_by_frames);
}

}  // namespace opcast
