// onnxruntime's own quantised operators, for targets that lack them. Weights keep their bits.
#include "frontends/onnx/call.h"
#include "tensor/nibbles.h"

namespace opcast::onnx {
namespace {

Value plus(Value x, Value addend) { return addend ? x + addend : x; }

// The constant `packed`, as rows of `count` numbers of `bits` bits. Each row starts on a new byte.
Value unpacked_rows(Value packed, int64_t bits, int64_t rows, int64_t count) {
  require(packed.constant() != nullptr && packed.dtype() == DType::U8 && rows > 0,
          "opcast has a standard form of it only for constant, packed weights and zero points");
  require(bits == 4 || bits == 8, "opcast has a standard form of it only for 4 and 8 bits");
  const Tensor& bytes = *packed.constant();
  require(bytes.numel() % rows == 0, "its weights do not fit its sizes");
  const Ints shape = {rows, bytes.numel() / rows * 8 / bits};
  const Tensor numbers = bits == 8
                             ? bytes.reshaped(shape)
                             : unpacked_nibbles(bytes.reshaped({bytes.numel()}), DType::U4, shape);
  return narrow(packed.builder().constant(numbers, packed->name), 1, 0, count);
}

Value middle_zero(Value scales, int64_t bits) {
  const Tensor zero =
      Tensor::from_ints(bits == 8 ? DType::U8 : DType::U4, {}, {bits == 8 ? 128 : 8});
  return scales.builder().constant(zero.expanded(static_values(scales.shape())));
}

Values block_product(const Call& c) {
  require(!c[4], "opcast has no standard form of it with g_idx");
  const int64_t bits = c.attributes.int_or("bits", 4);
  const int64_t block = c.integer("block_size");
  require(block > 0, "its blocks are empty");
  const int64_t columns = c.integer("N");
  const Value weights = unpacked_rows(c[1], bits, columns, c.integer("K"));
  const Value scales = reshape(c[2], {columns, ceil_div(weights.dim(1), block)});
  const Value zeros =
      c[3] ? unpacked_rows(c[3], bits, columns, scales.dim(1).value()) : middle_zero(scales, bits);
  const Value matrix =
      emit(Op::DequantizeLinear,
           {swap_axes(weights, 0, 1), swap_axes(scales, 0, 1), swap_axes(zeros, 0, 1)},
           {{"axis", 0}, {"block_size", block}});
  return {plus(matmul(c[0], matrix), c[5])};
}

Values block_lookup(const Call& c) {
  const int64_t bits = c.attributes.int_or("bits", 4);
  const int64_t block = c.attributes.int_or("block_size", 128);
  Value table = c[0];
  Value zeros = c[3];
  const int64_t axis = wrap_axis(c.attributes.int_or("quantize_axis", 1), table.rank());
  require(block > 0 && c[2].rank() == table.rank(), "its scales do not fit its table");
  if (table.dtype() == DType::U8) {
    require(table.rank() == 2 && axis == 1 && bits > 0,
            "opcast has a standard form of it only for a packed matrix");
    const int64_t rows = table.dim(0).value();
    table = unpacked_rows(table, bits, rows, table.dim(1).value() * 8 / bits);
    zeros = zeros ? unpacked_rows(zeros, bits, rows, c[2].dim(1).value()) : middle_zero(c[2], bits);
  }
  const Value numbers =
      emit(Op::DequantizeLinear, {table, c[2], zeros}, {{"axis", axis}, {"block_size", block}});
  return {gather(numbers, c[1], c.attributes.int_or("gather_axis", 0))};
}

Value scaled_product(const Values& operands, Value a_scale, Value b_scale, Value bias) {
  const Value sums = cast(emit(Op::MatMulInteger, operands), a_scale.dtype());
  return plus(sums * (a_scale * b_scale), bias);
}

Values dynamic_product(const Call& c) {
  const Values a = c.b.emit_all(Op::DynamicQuantizeLinear, {c[0]});
  return {scaled_product({a[0], c[1], a[2], c[3]}, a[1], c[2], c[4])};
}

// The operand at `first`, which its scale and its zero point follow.
Value real_operand(const Call& c, size_t first) {
  return emit(Op::DequantizeLinear, {c[first], as_scalar(c[first + 1]), as_scalar(c[first + 2])});
}

// With the scale at `first`, and the zero point after it.
Value requantised(const Call& c, Value x, size_t first, DType dtype) {
  const Value zero = c[first + 1] ? as_scalar(c[first + 1]) : c.b.integer(0, dtype);
  return emit(Op::QuantizeLinear, {x, as_scalar(c[first]), zero});
}

Values quantised_gemm(const Call& c) {
  const auto matrix = [&](size_t index, const char* flag) {
    return c.flag(flag) ? swap_axes(c[index], 0, 1) : c[index];
  };
  const Value sums =
      plus(emit(Op::MatMulInteger, {matrix(0, "transA"), matrix(3, "transB"), c[2], c[5]}), c[6]);
  const Value y = cast(sums, DType::F32) * (c[1] * c[4] * c.attributes.float_or("alpha", 1));
  return {c[7] ? requantised(c, y, 7, c[0].dtype()) : y};
}

Values quantised_arithmetic(const Call& c) {
  const Op op = c.node.op_type == "QLinearAdd" ? Op::Add : Op::Mul;
  return {requantised(c, emit(op, {real_operand(c, 0), real_operand(c, 3)}), 6, c[0].dtype())};
}

Values quantised_layer(const Call& c, Op op, Attributes attributes) {
  const bool channels_last = c.flag("channels_last");
  attributes.erase("channels_last");
  const Value x = real_operand(c, 0);
  const Value y = unary(op, channels_last ? move_axis(x, -1, 1) : x, attributes);
  return {requantised(c, channels_last ? move_axis(y, 1, -1) : y, 3, c[0].dtype())};
}

Values quantised_softmax(const Call& c) {
  constexpr int kOneAxisOpset = 13;
  const int64_t axis = c.axis(-1, c[0].rank());
  require(c.attributes.int_or("opset", kOneAxisOpset) >= kOneAxisOpset || axis == c[0].rank() - 1,
          "opcast has no standard form of it over several axes");
  return quantised_layer(c, Op::Softmax, {{"axis", axis}});
}

Values quantised_concat(const Call& c) {
  Values parts;
  for (size_t first = 2; first < c.inputs.size(); first += 3)
    parts.push_back(real_operand(c, first));
  return {requantised(c, concat(parts, c.integer("axis")), 0, c[2].dtype())};
}

Values quantised_choice(const Call& c) {
  return {requantised(c, where(c[0], real_operand(c, 1), real_operand(c, 4)), 7, c[1].dtype())};
}

// Five tables and vectors, then the mask, then their scales and their zero points.
Values quantised_embedding_norm(const Call& c) {
  constexpr size_t kFirstTable = 2, kMask = 7, kToScale = 6, kToZero = 11;
  Call plain = c;
  plain.inputs.resize(kMask + 1);
  for (size_t i = kFirstTable; i < kMask; ++i) {
    if (!c[i]) continue;
    plain.inputs[i] =
        emit(Op::DequantizeLinear, {c[i], as_scalar(c[i + kToScale]), as_scalar(c[i + kToZero])});
  }
  return rules().find("com.microsoft::EmbedLayerNormalization")(plain);
}

// Its weights are transposed, and have a scale for each direction or for each column of one.
Values quantised_lstm(const Call& c) {
  constexpr size_t kFirstScale = 8;
  Values inputs = c.inputs;
  inputs.resize(kFirstScale);
  for (const size_t i : {size_t{1}, size_t{2}}) {
    const auto by_direction = [&](Value x) {
      return reshape(cast(x, DType::F32), {c[i].dim(0), 1, -1});
    };
    const size_t scale = kFirstScale + 2 * (i - 1);
    const Value steps = emit(Op::DequantizeLinear, {c[i], c.b.scalar(1, DType::F32)});
    inputs[i] = swap_axes((steps - by_direction(c[scale + 1])) * by_direction(c[scale]), 1, 2);
  }
  c.b.note(NoteKind::Precision, "it becomes an LSTM that does not round its input and its state");
  return emit_sized(Op::LSTM, inputs, c.attributes);
}

}  // namespace

void add_onnxruntime_quantised_rules(Rules& rules) {
  rules.add("com.microsoft::MatMulNBits", block_product);
  rules.add("com.microsoft::GatherBlockQuantized", block_lookup);
  rules.add("com.microsoft::DynamicQuantizeMatMul", dynamic_product);
  rules.add("com.microsoft::MatMulIntegerToFloat", [](const Call& c) {
    return Values{scaled_product({c[0], c[1], c[4], c[5]}, c[2], c[3], c[6])};
  });
  rules.add("com.microsoft::QGemm", quantised_gemm);
  rules.add("com.microsoft::QLinearAdd com.microsoft::QLinearMul", quantised_arithmetic);
  rules.add("com.microsoft::QLinearSigmoid",
            [](const Call& c) { return quantised_layer(c, Op::Sigmoid, {}); });
  rules.add("com.microsoft::QLinearLeakyRelu",
            [](const Call& c) { return quantised_layer(c, Op::LeakyRelu, c.attributes); });
  rules.add("com.microsoft::QLinearGlobalAveragePool",
            [](const Call& c) { return quantised_layer(c, Op::GlobalAveragePool, {}); });
  rules.add("com.microsoft::QLinearAveragePool", [](const Call& c) {
    return quantised_layer(c, Op::AveragePool, window_attributes(c));
  });
  rules.add("com.microsoft::QLinearSoftmax", quantised_softmax);
  rules.add("com.microsoft::QLinearConcat", quantised_concat);
  rules.add("com.microsoft::QLinearWhere", quantised_choice);
  rules.add("com.microsoft::QEmbedLayerNormalization", quantised_embedding_norm);
  rules.add("com.microsoft::DynamicQuantizeLSTM", quantised_lstm);
}

}  // namespace opcast::onnx
