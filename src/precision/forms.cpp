#include "precision/forms.h"

#include <algorithm>

#include "builder/ops.h"
#include "tensor/nibbles.h"

namespace opcast {
namespace {

using Kind = Layer::Kind;

constexpr int kFirstOpsetByChannel = 13;
constexpr int kFirstOpsetWithHalfScales = 19;
constexpr int kFirstOpsetByBlock = 21;
// MatMulNBits may round its input to int8, block by block. Without this it is slower than floats.
constexpr int kInt8Accuracy = 4;

bool lists(const Target& target, const char* form) {
  return std::ranges::count(target.quantized_forms, form) != 0;
}

Value part(Value peer, const StoredWeight& stored, const Tensor& tensor, const char* suffix = "") {
  return peer.builder().constant(tensor, stored.weight.name + suffix);
}

Dims with_last(Dims shape, const Dim& size) {
  shape.push_back(size);
  return shape;
}

// The parts of a packed weight. A product and a table share them.
struct Packed {
  Packed(Value peer, const StoredWeight& stored) {
    const QuantisedMatrix& matrix = stored.matrix;
    const DType dtype = matrix.bits() == 4 ? DType::U4 : DType::U8;
    const int64_t block_bytes = matrix.rounding().block_size * matrix.bits() / 8;
    // With its optimiser off, onnxruntime gives wrong products for constant bytes beside scales
    // that are not constant. So bytes whose scales wait for a Cast wait for a Reshape.
    const auto casts_scales = [&](const Layer& layer) {
      return matrix.rounding().grid.scale_dtype == DType::F16 &&
             layer.node->output().dtype() != DType::F16;
    };
    const Ints shape = {matrix.rows(), matrix.blocks(), block_bytes};
    const Tensor all = as_stored(matrix.integers(dtype));
    const bool is_flat =
        stored.weight.has(Kind::Table) || std::ranges::any_of(stored.weight.layers, casts_scales);
    bytes = part(peer, stored, all.reshaped(is_flat ? Ints{shape[0], shape[1] * shape[2]} : shape));
    block_shape = to_dims(shape);
    scales = part(peer, stored, matrix.scales(), ".scales");
    if (!matrix.rounding().grid.has_zero_point) return;
    const int64_t row_bytes = (matrix.blocks() * matrix.bits() + 7) / 8;
    const Tensor points = matrix.zero_points(dtype, row_bytes * 8 / matrix.bits());
    zero_points =
        part(peer, stored, as_stored(points).reshaped({matrix.rows(), row_bytes}), ".zero_points");
  }

  Value bytes, scales, zero_points;
  Dims block_shape;  // [rows, blocks, bytes of a block]
};

Value fused_node(const char* op_type, Values inputs, Attributes attributes, Type type) {
  attributes.set("domain", "com.microsoft");
  attributes.set("op_type", op_type);
  return emit(Op::Custom, std::move(inputs), std::move(attributes), std::move(type));
}

DType fused_dtype(DType dtype) { return dtype == DType::F16 ? dtype : DType::F32; }

Value fused_product(const Node& node, const StoredWeight& stored) {
  const QuantisedMatrix& matrix = stored.matrix;
  const DType dtype = matrix.rounding().grid.scale_dtype == DType::F16
                          ? fused_dtype(node.output().dtype())
                          : DType::F32;
  Value x = cast(left_operand(node), dtype);
  if (!matrix.rounding().factors.empty()) x = divided_by_channel(x, matrix.rounding().factors);
  const Packed packed(x, stored);
  const Value product = fused_node("MatMulNBits",
                                   {x, reshape(packed.bytes, packed.block_shape),
                                    cast(packed.scales, dtype), packed.zero_points},
                                   {{"K", matrix.columns()},
                                    {"N", matrix.rows()},
                                    {"bits", matrix.bits()},
                                    {"block_size", matrix.rounding().block_size},
                                    {"accuracy_level", kInt8Accuracy}},
                                   {dtype, node.output().shape()});
  return finished_product(node, product);
}

// Bytes as numbers, two for each if they hold 4-bit integers.
Value unpacked(Value bytes, int bits) {
  const Value numbers = cast(bytes, DType::F32);
  if (bits == 8) return numbers;
  const Value high = floor(numbers * (1.0 / 16));
  Dims shape = bytes.shape();
  shape.back() = shape.back() * 2;
  return reshape(stack({numbers - high * 16, high}, -1), shape);
}

// Each looks up the rows first, so that no more than those is ever turned into floats.
Value packed_rows(const Node& node, const StoredWeight& stored, const Abilities& target) {
  const QuantisedMatrix& matrix = stored.matrix;
  const Value indices = node.input(1);
  const Packed packed(indices, stored);
  const Dims shape = with_last(indices.shape(), matrix.blocks() * matrix.rounding().block_size);
  if (target.gather_blocks) {
    const Value scales = node.output().dtype() == packed.scales.dtype()
                             ? packed.scales
                             : cast(packed.scales, DType::F32);
    return fused_node("GatherBlockQuantized", {packed.bytes, indices, scales, packed.zero_points},
                      {{"bits", matrix.bits()},
                       {"block_size", matrix.rounding().block_size},
                       {"gather_axis", 0},
                       {"quantize_axis", 1}},
                      {scales.dtype(), shape});
  }
  const auto rows_of = [&](Value table) { return gather(table, indices, 0); };
  Value steps =
      reshape(unpacked(rows_of(packed.bytes), matrix.bits()),
              with_last(with_last(indices.shape(), matrix.blocks()), matrix.rounding().block_size));
  if (packed.zero_points) {
    const Value points = unpacked(rows_of(packed.zero_points), matrix.bits());
    steps = steps - unsqueeze(narrow(points, -1, 0, matrix.blocks()), {-1});
  } else {
    steps = steps - (1 << (matrix.bits() - 1));
  }
  return reshape(steps * unsqueeze(cast(rows_of(packed.scales), DType::F32), {-1}), shape);
}

Value plain_rows(const Node& node, const StoredWeight& stored, const Abilities& target) {
  const Value indices = node.input(1);
  const Value table = part(indices, stored, stored.matrix.integers(DType::I8));
  const Value steps = target.casts_integers() ? cast(gather(table, indices, 0), DType::F32)
                                              : gather(as_floats(table, target), indices, 0);
  const Value scales = part(indices, stored, stored.matrix.scales(), ".scales");
  return steps * cast(gather(scales, indices, 0), DType::F32);
}

// A matrix with a row for each channel, turned as the layer's operand is.
Value turned(Value matrix, const Layer& layer) {
  return layer.channel_axis() == 0 ? matrix : swap_axes(matrix, 0, 1);
}

// A runtime that folds this when it loads the file then runs as fast as on floats.
Value cast_and_scaled(const StoredWeight& stored, const Layer& layer, const Abilities& target) {
  const QuantisedMatrix& matrix = stored.matrix;
  const Value old = layer.node->inputs[layer.operand];
  const auto floats = [&](const Tensor& tensor, const char* suffix) {
    const Value x = part(old, stored, tensor, suffix);
    return x.dtype() == DType::I8 ? as_floats(x, target) : cast(x, DType::F32);
  };
  if (const int64_t size = matrix.rounding().block_size; size != 0) {
    const Value steps =
        floats(matrix.integers(DType::I8).reshaped({matrix.rows(), matrix.blocks(), size}), "");
    const Value blocks =
        steps * floats(matrix.scales().reshaped({matrix.rows(), matrix.blocks(), 1}), ".scales");
    const Value rows = narrow(reshape(blocks, {matrix.rows(), -1}), 1, 0, matrix.columns());
    return cast(turned(rows, layer), old.dtype());
  }
  Ints along(layer.shape.size(), 1);
  along[static_cast<size_t>(layer.channel_axis())] = matrix.rows();
  const Value steps = floats(layer.restored(matrix.integers(DType::I8)), "");
  return cast(steps * floats(matrix.scales().reshaped(along), ".scales"), old.dtype());
}

}  // namespace

Abilities::Abilities(const PrecisionJob& job)
    : matmul_4bit(lists(job.target, "matmul_4bit")),
      matmul_8bit(lists(job.target, "matmul_8bit")),
      gather_blocks(lists(job.target, "gather_blocks")),
      folded_casts(lists(job.target, "folded_casts")),
      symmetric(lists(job.target, "symmetric")),
      whole_layers(lists(job.target, "whole_layers")),
      legality(job.target, job.opset, false) {}

bool Abilities::dequantises(DType integers, bool by_block) const {
  return legality.opset() >= (by_block ? kFirstOpsetByBlock : kFirstOpsetByChannel) &&
         legality.has(Op::DequantizeLinear, integers) &&
         // A target that can take a scale for each block has the 4-bit types, which came with it.
         (!by_block || legality.has(Op::DequantizeLinear, DType::I4));
}

bool Abilities::scales_apart(bool by_block) const {
  return whole_layers || (casts_integers() && (folded_casts || !dequantises(DType::I8, by_block)));
}

bool Abilities::quantises_dynamically() const {
  return legality.has(Op::DynamicQuantizeLinear, DType::F32) &&
         legality.has(Op::MatMulInteger, DType::U8);
}

bool Abilities::quantises_statically() const {
  return dequantises(DType::I8, false) &&
         legality.has(Op::QuantizeLinear, symmetric ? DType::I8 : DType::U8);
}

DType Abilities::scale_dtype_for(DType dtype) const {
  // onnxruntime's CPU provider has integer layers only between float32 scales.
  const bool keeps_half = dtype == DType::F16 && legality.opset() >= kFirstOpsetWithHalfScales &&
                          !quantises_dynamically();
  return keeps_half ? dtype : DType::F32;
}

StoredWeight store(const PrecisionJob& job, const Weight& weight, Rounding rounding,
                   Layout layout) {
  std::erase_if(job.errors, [&](const auto& error) {
    return error->name == weight.name && error->squared_norm > 0;
  });
  const auto& error = job.errors.emplace_back(std::make_shared<WeightError>());
  error->name = weight.name;
  return {weight, QuantisedMatrix(weight.matrix, std::move(rounding), error), layout};
}

Value as_floats(Value integers, const Abilities& target) {
  if (target.casts_integers()) return cast(integers, DType::F32);
  Builder& b = integers.builder();
  return emit(Op::DequantizeLinear, {integers, b.scalar(1, DType::F32), b.integer(0, DType::I8)});
}

Value dequantised(const StoredWeight& stored, const Layer& layer, const Abilities& target) {
  const QuantisedMatrix& matrix = stored.matrix;
  const Rounding& rounding = matrix.rounding();
  const Value old = layer.node->inputs[layer.operand];
  // The layers of a tied weight share one tensor, and turn it after it is floats again.
  const bool is_shared = stored.weight.is_tied_embedding();
  const auto laid_out = [&](const Tensor& tensor) {
    if (is_shared) return tensor;
    return rounding.block_size != 0 ? tensor.permuted(layer.order) : layer.restored(tensor);
  };
  const bool is_unsigned = rounding.grid.has_zero_point;
  const DType dtype = matrix.bits() == 8 ? DType::I8 : is_unsigned ? DType::U4 : DType::I4;
  Values inputs = {part(old, stored, laid_out(matrix.integers(dtype)))};
  const int64_t channel_axis = is_shared ? 0 : layer.channel_axis();
  Attributes attributes = {{"axis", channel_axis}};
  if (rounding.block_size != 0) {
    attributes = {{"axis", 1 - channel_axis}, {"block_size", rounding.block_size}};
    inputs.push_back(part(old, stored, laid_out(matrix.scales()), ".scales"));
    if (is_unsigned) {
      const Tensor points = matrix.zero_points(dtype, matrix.blocks());
      inputs.push_back(part(old, stored, laid_out(points), ".zero_points"));
    }
  } else {
    inputs.push_back(part(old, stored, matrix.scales().reshaped({matrix.rows()}), ".scales"));
    // Older runtimes join the nodes of an integer layer only if the zero point is spelled out.
    if (!target.symmetric) {
      const Tensor zero = Tensor::from_ints(dtype, {}, {0});
      inputs.push_back(old.builder().constant(zero.expanded({matrix.rows()})));
    }
  }
  Value floats = cast(emit(Op::DequantizeLinear, inputs, attributes), old.dtype());
  // ONNX allows a shorter last block, but OpenVINO does not.
  if (rounding.block_size != 0) floats = narrow(floats, 1 - channel_axis, 0, matrix.columns());
  return is_shared ? turned(floats, layer) : floats;
}

std::optional<Values> with_stored_weight(Node& node, const Layer& layer, const StoredWeight& stored,
                                         const Abilities& target) {
  const QuantisedMatrix& matrix = stored.matrix;
  const bool by_block = matrix.rounding().block_size != 0;
  if (stored.layout == Layout::Packed) {
    if (layer.kind == Kind::Product) return Values{fused_product(node, stored)};
    const Value rows = narrow(packed_rows(node, stored, target), -1, 0, matrix.columns());
    return Values{cast(rows, node.output().dtype())};
  }
  if (layer.kind == Kind::Table && !by_block && (target.casts_integers() || target.whole_layers)) {
    return Values{cast(plain_rows(node, stored, target), node.output().dtype())};
  }
  const bool casts = matrix.bits() == 8 && target.scales_apart(by_block);
  node.inputs[layer.operand] =
      casts ? cast_and_scaled(stored, layer, target) : dequantised(stored, layer, target);
  return std::nullopt;
}

Value left_operand(const Node& node) {
  return node.attributes.int_or("transA", 0) != 0 ? swap_axes(node.input(0), 0, 1) : node.input(0);
}

Value finished_product(const Node& node, Value product) {
  const Value scaled = cast(product, node.output().dtype()) * node.attributes.float_or("alpha", 1);
  return node.input(2) ? scaled + node.input(2) * node.attributes.float_or("beta", 1) : scaled;
}

}  // namespace opcast
