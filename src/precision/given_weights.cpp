#include "precision/given_weights.h"

#include <algorithm>
#include <bit>

#include "builder/ops.h"
#include "formulas/stored_bits.h"
#include "precision/forms.h"
#include "tensor/elements.h"
#include "tensor/nibbles.h"

namespace opcast {
namespace {

// Signed integers as unsigned ones, with the middle of the range added.
class Shifted final : public Elements {
 public:
  Shifted(const ElementsPtr& source, DType dtype) : Elements(dtype, {source}) {}

  void read(int64_t first, int64_t count, std::byte* into) const override {
    sources().front()->read(first, count, into);
    const int middle = dtype() == DType::U4 ? 8 : 128;
    for (int64_t i = 0; i < count; ++i) into[i] = std::byte(static_cast<int>(into[i]) + middle);
  }
  bool is_sealed() const override { return true; }

 private:
  bool same_step(const Elements&) const override { return true; }
};

bool is_given(const Node& node) {
  return node.op == Op::DequantizeLinear && node.attributes.has(kStoredBits);
}

// The builder leaves these to be cast at run time.
bool is_cast_of_small_weight(const Node& node) {
  if (node.op != Op::Cast || node.input(0).constant() == nullptr) return false;
  return node.input(0).dtype() == DType::I8 || is_float8(node.input(0).dtype());
}

struct Given {
  explicit Given(const Node& node)
      : integers(node.input(0)),
        scales(node.input(1)),
        zero_points(node.input(2)),
        bits(node.attributes.int_or(kStoredBits, 8)),
        block_size(node.attributes.int_or("block_size", 1)),
        rows(integers.dim(0).value()),
        blocks(scales.dim(1).value()) {
    const auto is_zero = [](int64_t point) { return point == 0; };
    if (zero_points && std::ranges::all_of(zero_points.constant()->ints(), is_zero))
      zero_points = {};
  }

  Value like(Value part, const Tensor& tensor) const {
    return part.builder().constant(tensor, part->name);
  }

  // Each row starts on a new byte.
  Tensor packed(Tensor matrix) const {
    if (matrix.shape()[1] * bits % 8 != 0) {
      matrix = Tensor::concatenated({matrix, matrix.sliced(1, 0, 1)}, 1);
    }
    const DType dtype = bits == 4 ? DType::U4 : DType::U8;
    const Tensor shifted(dtype, matrix.shape(),
                         std::make_shared<Shifted>(matrix.shared_elements(), dtype));
    return as_stored(shifted).reshaped({rows, matrix.shape()[1] * bits / 8});
  }

  Value integers, scales, zero_points;
  int64_t bits, block_size, rows, blocks;
};

// The given weight that a product takes, with a row for each channel of the result.
const Node* weight_of_product(const Node& node) {
  if (node.op != Op::MatMul && node.op != Op::Gemm) return nullptr;
  bool is_turned = node.attributes.int_or("transB", 0) != 0;
  const Node* source = node.input(1)->producer;
  for (; source != nullptr && (source->op == Op::Cast || source->op == Op::Transpose);
       source = source->input(0)->producer) {
    is_turned ^= source->op == Op::Transpose;
  }
  return source != nullptr && is_given(*source) && is_turned ? source : nullptr;
}

std::optional<Values> as_fused_product(const Node& node, const Abilities& target) {
  const Node* source = weight_of_product(node);
  // A weight with another user, as a tied one has, would be stored twice.
  if (source == nullptr || source->output()->uses > 1 || !is_float(node.output().dtype()) ||
      node.output().dtype() == DType::F64) {
    return std::nullopt;
  }
  const Given given(*source);
  const int64_t size = given.block_size;
  if (!target.has_fused_product(static_cast<int>(given.bits)) || size < 16 || size > 256 ||
      !std::has_single_bit(static_cast<uint64_t>(size))) {
    return std::nullopt;
  }
  const Tensor bytes = given.packed(*given.integers.constant())
                           .reshaped({given.rows, given.blocks, size * given.bits / 8});
  const Value zero = given.zero_points;
  const Value product =
      emit(Op::Custom,
           {cast(left_operand(node), DType::F32), given.like(given.integers, bytes), given.scales,
            zero ? given.like(zero, given.packed(*zero.constant())) : Value()},
           {{"domain", "com.microsoft"},
            {"op_type", "MatMulNBits"},
            {"K", given.integers.dim(1).value()},
            {"N", given.rows},
            {"bits", given.bits},
            {"block_size", size}},
           {DType::F32, node.output().shape()});
  return Values{finished_product(node, product)};
}

Value as_standard_nodes(const Given& given, const Abilities& target) {
  const DType dtype = given.bits == 4 ? DType::I4 : DType::I8;
  const bool by_block = given.blocks > 1 || given.bits == 4;
  const bool has_node =
      target.dequantises(dtype, by_block) && !(target.symmetric && given.zero_points);
  if (has_node && (given.bits == 4 || !target.scales_apart(by_block))) {
    const auto stored = [&](Value x) {
      return x ? given.like(x, sealed(x.constant()->cast(dtype))) : x;
    };
    if (by_block) {
      return emit(Op::DequantizeLinear,
                  {stored(given.integers), given.scales, stored(given.zero_points)},
                  {{"axis", 1}, {"block_size", given.block_size}});
    }
    return emit(Op::DequantizeLinear,
                {given.integers, flatten(given.scales),
                 given.zero_points ? flatten(given.zero_points) : Value()},
                {{"axis", 0}});
  }
  const auto floats = [&](Value x) {
    x = reshape(x, {given.rows, given.blocks, -1});
    return x.dtype() == DType::I8 && target.whole_layers ? as_floats(x, target)
                                                         : cast(x, DType::F32);
  };
  Value steps = floats(given.integers);
  if (given.zero_points) steps = steps - floats(given.zero_points);
  return reshape(steps * floats(given.scales), given.integers.shape());
}

std::optional<Values> without_cast(const Node& node, const Abilities& target) {
  const Value x = node.input(0);
  const DType to = node.output().dtype();
  if (target.legality.can_cast(x.dtype(), to)) return std::nullopt;
  Builder& b = x.builder();
  if (x.dtype() == DType::I8 && target.dequantises(DType::I8, false)) {
    return Values{cast(emit(Op::DequantizeLinear, {x, b.scalar(1, DType::F32)}), to)};
  }
  if (target.legality.can_cast(x.dtype(), DType::F32)) return std::nullopt;
  return Values{b.constant(x.constant()->cast(to), x->name)};
}

}  // namespace

void spell_given_weights(const PrecisionJob& job) {
  bool has_any = false;
  for_each_node(job.graph.body, [&](const Node& node) {
    has_any |= is_given(node) || is_cast_of_small_weight(node);
  });
  if (!has_any) return;
  const Abilities target(job);
  Builder(job.graph, job.diagnostics).rewrite([&](const Node& node) {
    return as_fused_product(node, target);
  });
  Builder(job.graph, job.diagnostics).rewrite([&](const Node& node) -> std::optional<Values> {
    if (is_given(node)) return Values{as_standard_nodes(Given(node), target)};
    return is_cast_of_small_weight(node) ? without_cast(node, target) : std::nullopt;
  });
}

}  // namespace opcast
