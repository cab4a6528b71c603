// The operators that torchao's quantised tensors compute with. Each takes a block size for every
// axis, and the elements of one block share a scale and a zero point.
#include <limits>

#include "aten/rule.h"
#include "formulas/stored_bits.h"

namespace opcast {
namespace {

// A shape in which each block spans whole axes, and the shape of the scales beside it.
struct Blocked {
  Blocked(Value x, const Dims& block) {
    require(std::ssize(block) == x.rank(), "it needs a block size for each axis");
    for (size_t axis = 0; axis < block.size(); ++axis) {
      const Dim& size = x.shape()[axis];
      const bool is_whole = block[axis] == size;
      require(is_whole || known_le(1, block[axis]), "a block is empty");
      counts.push_back(is_whole ? Dim(1) : floor_div(size, block[axis]));
      if (!is_whole) {
        data.push_back(counts.back());
        scales.push_back(counts.back());
      }
      if (!is_whole && block[axis] == 1) continue;
      inner_axes.push_back(std::ssize(data));
      data.push_back(block[axis]);
      scales.emplace_back(1);
    }
  }

  Value spread(Value parameter, DType dtype) const {
    return reshape(cast(parameter, dtype), parameter.numel() == 1 ? Dims() : scales);
  }

  Dims data, scales;
  Dims counts;  // of blocks, along each of the tensor's own axes
  Ints inner_axes;
};

struct Limits {
  int64_t low, high;
};

Limits limits_of(const Call& c, DType dtype) {
  require(is_integer(dtype), "only integers are supported here");
  return {c["quant_min"].value_or(lowest_integer(dtype)).integer(),
          c["quant_max"].value_or(highest_integer(dtype)).integer()};
}

Value quantize_affine(const Call& c) {
  const Value x = c.self(), scale = c.tensor("scale");
  const Blocked blocked(x, c["block_size"].dims());
  const DType dtype = c["output_dtype"].dtype();
  const DType real = x.dtype() == scale.dtype() ? x.dtype() : DType::F32;
  const Value inverse = unary(Op::Reciprocal, blocked.spread(scale, real));
  Value steps = unary(Op::Round, reshape(cast(x, real), blocked.data) * inverse);
  if (c.has("zero_point")) steps = steps + blocked.spread(c.tensor("zero_point"), real);
  const Limits limits = limits_of(c, dtype);
  return cast(reshape(clamp(steps, limits.low, limits.high), x.shape()), dtype);
}

// A matrix of weights with blocks along its rows stays one node, for which targets have kernels.
Value stored_weight(const Call& c, const Blocked& blocked) {
  const Value x = c.self(), scale = c.tensor("scale");
  const Value zero = c.has("zero_point") ? c.tensor("zero_point") : Value();
  const Dims block = c["block_size"].dims();
  if (x.constant() == nullptr || x.dtype() != DType::I8 || x.rank() != 2 || block[0] != 1 ||
      scale.constant() == nullptr || scale.numel() != product(blocked.counts) ||
      (zero && (zero.constant() == nullptr || zero.dtype() != DType::I8))) {
    return {};
  }
  const Limits limits = limits_of(c, DType::I8);
  return emit(Op::DequantizeLinear,
              {x, reshape(cast(scale, DType::F32), blocked.counts),
               zero ? reshape(zero, blocked.counts) : Value()},
              {{"axis", 1},
               {"block_size", block[1].value()},
               {kStoredBits, limits.low >= -8 && limits.high <= 7 ? 4 : 8}});
}

Value dequantize_affine(const Call& c) {
  const Value x = c.self();
  const Blocked blocked(x, c["block_size"].dims());
  const DType dtype = c["output_dtype"].dtype();
  if (const Value weight = stored_weight(c, blocked)) return cast(weight, dtype);
  Value steps = reshape(cast(x, DType::F32), blocked.data);
  if (c.has("zero_point")) steps = steps - blocked.spread(c.tensor("zero_point"), DType::F32);
  return cast(reshape(steps * blocked.spread(c.tensor("scale"), DType::F32), x.shape()), dtype);
}

Arg choose_qparams_affine(const Call& c) {
  const Value x = c.self();
  const Blocked blocked(x, c["block_size"].dims());
  const auto [low, high] = limits_of(c, c["target_dtype"].dtype());
  const Value blocks = reshape(x, blocked.data);
  const Value least = minimum(reduce_min(blocks, blocked.inner_axes), 0);
  const Value most = maximum(reduce_max(blocks, blocked.inner_axes), 0);
  const double smallest = x.dtype() == DType::F16 ? 0x1p-14 : std::numeric_limits<float>::min();
  const double epsilon = c["eps"].value_or(smallest).number();
  const std::string& mapping = c["mapping_type"].string();
  Value scale, zero;
  if (mapping == "ASYMMETRIC") {
    scale = maximum((most - least) / (high - low), epsilon);
    zero = clamp(static_cast<double>(low) - unary(Op::Round, least / scale), low, high);
  } else {
    require(mapping == "SYMMETRIC" || mapping == "SYMMETRIC_NO_CLIPPING_ERR",
            "its kind of mapping is unknown");
    scale = maximum(mapping == "SYMMETRIC"
                        ? maximum(-least, most) / (static_cast<double>(high - low) / 2)
                        : maximum(least / low, most / high),
                    epsilon);
    zero = full_like(scale, (high + low + 1) / 2);
  }
  const auto typed = [&](Value result, const char* dtype, DType otherwise) {
    return cast(c.flag("keepdim") ? reshape(result, blocked.counts) : result,
                c.has(dtype) ? c[dtype].dtype() : otherwise);
  };
  return Args{typed(scale, "scale_dtype", x.dtype()),
              typed(zero, "zero_point_dtype", mapping == "ASYMMETRIC" ? DType::I32 : x.dtype())};
}

}  // namespace

void add_torchao_rules(LoweringRules& rules) {
  rules.add("torchao::quantize_affine", quantize_affine);
  rules.add("torchao::dequantize_affine", dequantize_affine);
  rules.add("torchao::choose_qparams_affine", choose_qparams_affine);
}

}  // namespace opcast
