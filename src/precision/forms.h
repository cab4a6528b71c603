// The ways to write a layer whose weight is stored as integers, and which of them a target has.
#pragma once

#include "builder/builder.h"
#include "legalise/legality.h"
#include "precision/layers.h"
#include "precision/precision.h"
#include "precision/quantised_matrix.h"

namespace opcast {

// The flags are the profile's `quantized_forms`; see docs/precision.md.
struct Abilities {
  explicit Abilities(const PrecisionJob& job);

  bool matmul_4bit, matmul_8bit, gather_blocks, folded_casts, symmetric, whole_layers;
  Legality legality;

  bool has_fused_product(int bits) const { return bits == 4 ? matmul_4bit : matmul_8bit; }
  // Whether it has DequantizeLinear with a scale for each channel, or for each block.
  bool dequantises(DType integers, bool by_block) const;
  bool casts_integers() const { return legality.can_cast(DType::I8, DType::F32); }
  // Whether an int8 weight of a layer in floats is better turned into floats and then scaled.
  bool scales_apart(bool by_block) const;
  bool quantises_dynamically() const;
  bool quantises_statically() const;
  // The type of the scales that QuantizeLinear and DequantizeLinear get for a layer of `dtype`.
  DType scale_dtype_for(DType dtype) const;
};

// How the integers of a weight lie in the file.
enum class Layout : uint8_t {
  Packed,  // bytes, in blocks, as onnxruntime's MatMulNBits takes them
  Plain,   // as the float weight did
};

struct StoredWeight {
  const Weight& weight;
  QuantisedMatrix matrix;
  Layout layout = Layout::Plain;
};

// Begins the record of the weight's error, in place of that of an earlier rounding to a half type.
StoredWeight store(const PrecisionJob& job, const Weight& weight, Rounding rounding, Layout layout);

// A constant of int8 as float32, with no scale applied.
Value as_floats(Value integers, const Abilities& target);

// DequantizeLinear of a plain weight, in the layout and dtype of the layer's operand.
Value dequantised(const StoredWeight& stored, const Layer& layer, const Abilities& target);

// The layer's results, computed from floats as before, with the weight stored as integers. It
// returns nothing if it has changed the node's operand instead.
std::optional<Values> with_stored_weight(Node& node, const Layer& layer, const StoredWeight& stored,
                                         const Abilities& target);

// The first operand of a MatMul or a Gemm, with the summed axis last.
Value left_operand(const Node& node);
// What is left of a MatMul or a Gemm once the two operands are multiplied.
Value finished_product(const Node& node, Value product);

}  // namespace opcast
