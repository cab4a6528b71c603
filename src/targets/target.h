// What a runtime or a chip accepts, on top of the ONNX specification. See docs/targets.md.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/op.h"
#include "targets/condition.h"
#include "targets/dtype_set.h"

namespace opcast {

class Target {
 public:
  std::string name;
  std::string description;
  int lowest_opset = 0;
  int highest_opset = 0;
  std::optional<int> default_opset;  // without it, the specification's
  int highest_ir_version = 0;
  std::optional<int64_t> highest_rank;
  bool static_shapes = false;
  bool int32 = false;
  bool narrows_int64 = false;     // takes int64 tensors, but computes them in 32 bits
  bool narrows_float32 = false;   // takes float32 tensors, but computes them in float16
  bool negative_indices = false;  // whether Gather and Scatter take them below opset 11 too
  // Whether sums of uint8 by int8 products can saturate, so that weights have to be uint8.
  bool saturates_int8_products = false;
  bool slow_inner_gather = false;     // whether Gather on the last axis is much slower than Resize
  bool checks_both_branches = false;  // whether sizes must fit on the side that does not run
  bool overwrites_in_branches = false;  // whether a later run spoils what an If viewed or returned
  // Whether Attention and RotaryEmbedding take three axes, with the heads packed into the last.
  bool packed_heads = false;
  std::vector<std::string> domains;  // whose ops it runs besides ONNX's, such as "com.microsoft"
  std::vector<std::string> quantized_forms;  // the ways to write quantised layers that suit it
  // Whether Attention and a few lesser ops are decomposed in a half type, and not in float32.
  bool decomposes_in_half = false;
  bool fuses_decoders = false;  // whether it takes onnxruntime's own operators for text decoders
  DTypeSet dtypes = DTypeSet::all();
  DTypeSet boundary_dtypes;   // for graph inputs and outputs, and the casts beside them, only
  DTypeSet quantized_dtypes;  // for QuantizeLinear and DequantizeLinear only

  // Kinds of value on which a kernel runs and gives a wrong answer.
  enum class Defect : uint8_t {
    Beyond24Bits,  // computes integers in float32
    Beyond32Bits,  // compares or computes 64-bit integers as 32 bits
    Beyond53Bits,  // computes them in float64
    Overflow,      // saturates where it should wrap around
    Negative,      // negative indices
    NonFinite,     // NaN or infinity
    Empty,
    Unrounded,  // runs float16 as float32, and may skip the rounding between two such ops
  };

  // A kernel is named by the dtype of its data: see `principal_dtype`.
  struct Kernels {
    int first_opset = 0, last_opset = 0;
    DTypeSet dtypes;
    std::map<Defect, DTypeSet> defects;
  };

  struct OpLimits {
    std::vector<Kernels> kernels;
    DTypeSet excluded;
    std::vector<std::string> constant_operands;  // by their names in the specification
    // The only values that an attribute may have, as text. A list's elements are held to them.
    std::map<std::string, std::vector<std::string>> attribute_values;
    std::vector<int64_t> ranks;  // of the first operand; empty for any
    std::optional<int64_t> most_inputs, most_outputs;
    std::vector<Condition> avoided;
  };

  // If set, an op runs only on the kernels that are listed for it; else on all that ONNX defines.
  bool lists_kernels = false;
  std::map<Op, OpLimits> ops;
  std::vector<Condition> avoided;          // for every op
  std::vector<Condition> avoided_results;  // for the node that gives an output of the graph

  // `packed_heads`, unless a limit on those ops' ranks rules out three axes.
  bool takes_packed_heads() const;

  // Whether the driver must call `narrow_to_int32`, and `narrow_to_float32`.
  bool implies_int32() const { return int32; }
  bool implies_float32() const { return !dtypes.has(DType::F64); }
};

// A built-in target, with or without "@RELEASE", or a profile file. Throws UsageError for an
// unknown name, and FormatError, naming the line, for a mistake in a file.
Target load_target(const std::string& name_or_file);

// The default comes first.
std::vector<std::string> builtin_target_names();

// What both accept: for a segment that must suit a target and the provider that runs it.
Target intersect(const Target& a, const Target& b);

// The kernels that both lists have, with the defects of either.
std::vector<Target::Kernels> common_kernels(const std::vector<Target::Kernels>& a,
                                            const std::vector<Target::Kernels>& b);

// The opset asked for, or else the default within the target's range. Throws UsageError for one
// that ONNX does not define or that is below 7, and UnsupportedError for one outside that range.
int choose_opset(const Target& target, std::optional<int> requested);

// The lowest IR version that a file of `opset` can declare.
int lowest_ir_version(int opset);

}  // namespace opcast
