// Copies, dtype conversions, the way between tensors and Python scalars, and capture's own checks.
#include "aten/rule.h"

namespace opcast {
namespace {

// Devices and memory formats mean nothing in ONNX, so only the dtype is left of `to`.
Arg lower_to(const Call& c) {
  const Arg& layout = c["layout"];
  const bool is_dense =
      layout.is_none() ||
      (layout.is(Arg::Kind::String) ? layout.string() == "strided" : layout.integer() == 0);
  require(is_dense, "ONNX runtimes take only dense tensors");
  if (c.has("other")) return to_tensor(c.builder(), c.self(), c.tensor("other").dtype());
  return c.has("dtype") ? to_tensor(c.builder(), c.self(), c["dtype"].dtype()) : c.self();
}

Arg lower_copy(const Call& c) {
  const Value x = c.self();
  Value source = to_tensor(c.builder(), c.at(1), x.dtype());
  if (is_complex(x.dtype())) return as_complex(expand(as_pairs(source), as_pairs(x).shape()));
  if (source.rank() > x.rank()) source = squeeze(source, axis_range(0, source.rank() - x.rank()));
  return expand(source, x.shape());
}

Arg lower_size(const Call& c) {
  return c.has("dim") ? Arg(c.self().dim(c["dim"].integer())) : Arg(c.self().shape());
}

Arg lower_stride(const Call& c) {
  require(c.self().rank() > 0 || !c.has("dim"), "a 0-d tensor has no strides");
  const Dims& shape = c.self().shape();
  Dims strides;
  for (auto size = shape.begin(); size != shape.end(); ++size)
    strides.push_back(product({size + 1, shape.end()}));
  return c.has("dim") ? Arg(strides.at(c.axis("dim", c.self()))) : Arg(strides);
}

// The file does not check these, so they are kept as metadata.
Arg record_guard(const Call& c) {
  if (c.has("assert_msg") && !c.at(0).is_constant_number()) {
    auto& metadata = c.builder().graph().metadata;
    if (metadata.empty() || metadata.back().first != "opcast.dropped_asserts") {
      metadata.emplace_back("opcast.dropped_asserts", "");
    }
    metadata.back().second += c["assert_msg"].string() + "\n";
  }
  return {};
}

}  // namespace

void add_conversion_rules(LoweringRules& rules) {
  rules.add(
      {"clone", "contiguous", "detach", "detach_copy", "alias", "alias_copy", "lift", "lift_fresh",
       "lift_fresh_copy", "_lazy_clone", "cpu", "cuda", "pin_memory", "requires_grad_", "to_dense"},
      [](const Call& c) -> Arg { return c.self(); });
  rules.add({"to", "_to_copy", "type_as", "prims::convert_element_type"}, lower_to);
  rules.add("copy", lower_copy);

  rules.add({"item", "_local_scalar_dense"},
            [](const Call& c) { return Arg::scalar_from(c.self()); });
  rules.add("is_nonzero",
            [](const Call& c) { return Arg::scalar_from(cast(c.self(), DType::Bool)); });
  rules.add({"size", "sym_size"}, lower_size);
  rules.add({"stride", "sym_stride"}, lower_stride);
  rules.add({"numel", "sym_numel"}, [](const Call& c) -> Arg { return c.self().numel(); });
  rules.add("_shape_as_tensor",
            [](const Call& c) -> Arg { return c.builder().sizes(c.self().shape()); });

  rules.add({"_assert_scalar", "_assert_async"}, record_guard);
  rules.add(
      {"_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size", "_print"},
      [](const Call&) { return Arg(); });
}

}  // namespace opcast
