// Attention, the norms and Einsum in terms of the ops that they fuse.
#include <algorithm>
#include <cmath>
#include <limits>

#include "legalise/known_elements.h"
#include "legalise/rewrites.h"

namespace opcast {
namespace {

double epsilon_of(const Rejected& at) { return at.attributes().float_or("epsilon", 1e-5); }

Ints normalised_axes(const Rejected& at) {
  const int64_t rank = at.input(0).rank();
  return axis_range(wrap_axis(at.attributes().int_or("axis", -1), rank), rank);
}

// Spelled with Pow, Sqrt and Div, which is the pattern that runtimes fuse again.
Value divided_by_root_mean_square(const Rejected& at, Value x, const Ints& axes) {
  return x / sqrt(reduce_mean(pow(x, 2), axes, true) + epsilon_of(at));
}

Value standardised(const Rejected& at, const Ints& axes) {
  const Value x = at.input(0);
  return divided_by_root_mean_square(at, x - reduce_mean(x, axes, true), axes);
}

// Operand `index`, which has an element for each channel, lined up with the input.
Value per_channel(const Rejected& at, size_t index) {
  return unsqueeze(at.input(index), axis_range(1, at.input(0).rank() - 1));
}

Values layer_norm(const Rejected& at) {
  if (at.node.outputs.size() != 1) return {};
  const Value scaled = standardised(at, normalised_axes(at)) * at.input(1);
  return {at.input(2) ? scaled + at.input(2) : scaled};
}

Values rms_norm(const Rejected& at) {
  return {divided_by_root_mean_square(at, at.input(0), normalised_axes(at)) * at.input(1)};
}

Values instance_norm(const Rejected& at) {
  return {standardised(at, axis_range(2, at.input(0).rank())) * per_channel(at, 1) +
          per_channel(at, 2)};
}

Values batch_norm(const Rejected& at) {
  if (at.node.outputs.size() != 1) return {};
  const Value factor = per_channel(at, 1) / sqrt(per_channel(at, 4) + epsilon_of(at));
  return {(at.input(0) - per_channel(at, 3)) * factor + per_channel(at, 2)};
}

Values global_pool(const Rejected& at) {
  const Op reduction = at.node.op == Op::GlobalMaxPool ? Op::ReduceMax : Op::ReduceMean;
  return {reduce(reduction, at.input(0), axis_range(2, at.input(0).rank()), true)};
}

// Each head of keys or values serves a run of neighbouring query heads.
Value with_heads(Value x, const Dim& heads) {
  if (x.dim(1) == heads || x.dim(1) == 1) return x;
  const Value copies = expand(unsqueeze(x, {2}), {floor_div(heads, x.dim(1)), 1, 1});
  return reshape(copies, {x.dim(0), heads, x.dim(2), x.dim(3)});
}

Value scaled_query(const Rejected& at) {
  const Value query = at.input(0);
  if (const Attribute* scale = at.attributes().find("scale")) return query * scale->as_float();
  const Dim& depth = query.dim(3);
  if (depth.is_static()) return query * (1 / std::sqrt(static_cast<double>(depth.value())));
  return query / sqrt(Operand(depth).like(query));
}

// What to add to the scores, or null. It has the mask's shape, so layers that share a mask share
// it.
Value score_bias(const Rejected& at) {
  const Value query = at.input(0);
  const Value hidden = at.b.scalar(-std::numeric_limits<double>::infinity(), query.dtype());
  Value bias = at.input(3);
  if (bias && bias.dtype() == DType::Bool) bias = where(bias, 0, hidden);
  if (at.attributes().int_or("is_causal", 0) == 0) return bias;
  const Value is_later = less(iota_along(at.b, query.dim(2), 0, 2), iota(at.b, at.input(1).dim(2)));
  const Value causal = where(is_later, hidden, 0);
  return bias ? bias + causal : causal;
}

bool is_all_true(Value flags) {
  return flags.constant() && std::ranges::count(flags.constant()->ints(), 0) == 0;
}

Values attention(const Rejected& at) {
  const Dim& heads = at.input(0).dim(1);
  Value scores = matmul(scaled_query(at), swap_axes(with_heads(at.input(1), heads), 2, 3));
  const Value bias = score_bias(at);
  if (bias) scores = scores + bias;
  const Value result =
      matmul(unary(Op::Softmax, scores, {{"axis", 3}}), with_heads(at.input(2), heads));
  const Value mask = at.input(3);
  if (!mask || (is_float(mask.dtype()) && !may_hold_minus_infinity(mask))) return {result};
  // Softmax gives NaN for a query that may see no key, where PyTorch gives zeros.
  const Value is_hidden = less(bias, -highest_float(bias.dtype()));
  const Value sees_a_key = reduce_any(logical_not(is_hidden), {-1}, true);
  return {is_all_true(sees_a_key) ? result : where(sees_a_key, result, 0)};
}

// `x` has its features last, in pairs that lie side by side or in the two halves.
// The doubled tables are the same nodes for every layer, so each use costs five more.
Value rotated(Value x, Value cosines, Value sines, bool interleaved) {
  const Dim half = floor_div(x.dim(3), 2);
  if (interleaved) {
    const Value first = slice(x, 3, 0, x.dim(3), 2);
    const Value second = slice(x, 3, 1, x.dim(3), 2);
    const Values turned = {first * cosines - second * sines, first * sines + second * cosines};
    return reshape(stack(turned, 4), x.shape());
  }
  const Values halves = split(x, 3, {half, half});
  return x * concat({cosines, cosines}, 3) +
         concat({halves[1], halves[0]}, 3) * concat({-sines, sines}, 3);
}

// A table that was only repeated for each batch entry broadcasts just as well.
Value before_expansion(Value table) {
  const Node* expansion = table.produced_by(Op::Expand);
  if (!expansion || expansion->input(0).rank() == 0) return table;
  const Value source = expansion->input(0);
  if (source.dim(-1) != table.dim(-1)) return table;
  return unsqueeze(source, axis_range(0, table.rank() - source.rank()));
}

Values rotary_embedding(const Rejected& at) {
  const Attributes& given = at.attributes();
  Value x = at.input(0);
  const bool is_packed = x.rank() == 3;
  if (is_packed) x = reshape(x, {x.dim(0), x.dim(1), given.at("num_heads").as_int(), -1});
  const int64_t limit = given.int_or("rotary_embedding_dim", 0);
  const Dim count = limit == 0 ? x.dim(3) : Dim(limit);
  const auto table = [&](size_t index) {
    const Value rows =
        at.input(3) ? gather(at.input(index), at.input(3), 0) : before_expansion(at.input(index));
    return unsqueeze(narrow(rows, -1, 0, floor_div(count, 2)), {is_packed ? 2 : 1});
  };
  const Value front =
      rotated(narrow(x, 3, 0, count), table(1), table(2), given.int_or("interleaved", 0) != 0);
  return {reshape(concat({front, narrow(x, 3, count, x.dim(3) - count)}, 3), at.type().shape)};
}

// An operand of Einsum, with a letter for each axis.
struct Labelled {
  Value value;
  std::string labels;

  Ints axes_of(const std::string& wanted) const {
    Ints axes;
    for (const char label : wanted) axes.push_back(static_cast<int64_t>(labels.find(label)));
    return axes;
  }

  Dims sizes_of(const std::string& wanted) const {
    Dims sizes;
    for (const int64_t axis : axes_of(wanted)) sizes.push_back(value.dim(axis));
    return sizes;
  }

  // With the axes `batch`, then all of `rows` as one axis, then all of `columns` as one.
  Value as_matrices(const std::string& batch, const std::string& rows,
                    const std::string& columns) const {
    Dims shape = sizes_of(batch);
    shape.insert(shape.end(), {product(sizes_of(rows)), product(sizes_of(columns))});
    return reshape(transpose(value, axes_of(batch + rows + columns)), shape);
  }
};

// Those of `labels` that are among `others`, or those that are not.
std::string labels_in(std::string labels, const std::string& others, bool present = true) {
  std::erase_if(labels,
                [&](char label) { return (others.find(label) != std::string::npos) != present; });
  return labels;
}

// Lowering leaves only products of two operands, in which no label is repeated or summed alone.
Values einsum_as_matmul(const Rejected& at) {
  const std::string& equation = at.attributes().at("equation").as_string();
  const size_t comma = equation.find(',');
  const size_t arrow = equation.find("->");
  if (at.node.inputs.size() != 2 || arrow == std::string::npos) return {};
  const Labelled a{at.input(0), equation.substr(0, comma)};
  const Labelled b{at.input(1), equation.substr(comma + 1, arrow - comma - 1)};
  const std::string result = equation.substr(arrow + 2);
  const std::string batch = labels_in(labels_in(result, a.labels), b.labels);
  const std::string rows = labels_in(result, b.labels, false);
  const std::string columns = labels_in(result, a.labels, false);
  const std::string summed = labels_in(a.labels, result, false);
  if (summed.size() + batch.size() + columns.size() != b.labels.size()) return {};
  const Value product =
      matmul(a.as_matrices(batch, rows, summed), b.as_matrices(batch, summed, columns));
  const std::string order = batch + rows + columns;
  const Labelled unfolded{reshape(product, Labelled{at.node.output(), result}.sizes_of(order)),
                          order};
  return {transpose(unfolded.value, unfolded.axes_of(result))};
}

}  // namespace

void add_fused_layers_rewrites(LegalRewrites& rewrites) {
  rewrites.add(Op::LayerNormalization, Tier::Decompose, layer_norm);
  rewrites.add(Op::RMSNormalization, Tier::Decompose, rms_norm);
  rewrites.add(Op::InstanceNormalization, Tier::Decompose, instance_norm);
  rewrites.add(Op::BatchNormalization, Tier::Decompose, batch_norm);
  rewrites.add({Op::GlobalAveragePool, Op::GlobalMaxPool}, Tier::Decompose, global_pool);
  rewrites.add(Op::Attention, Tier::Decompose, attention);
  rewrites.add(Op::RotaryEmbedding, Tier::Decompose, rotary_embedding);
  rewrites.add(Op::Einsum, Tier::Decompose, einsum_as_matmul);
}

}  // namespace opcast
