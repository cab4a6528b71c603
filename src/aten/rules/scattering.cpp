// Writing elements by position or by mask, with or without a reduction.
#include <string>

#include "aten/parts/indexing.h"
#include "aten/parts/numerics.h"
#include "aten/rule.h"

namespace opcast {
namespace {

// PyTorch's name for a reduction, as the IR's. A mean starts as a sum.
std::string reduction_named(const std::string& name) {
  if (name == "sum" || name == "add" || name == "mean") return "add";
  if (name == "prod" || name == "multiply") return "mul";
  if (name == "amax" || name == "max") return "max";
  if (name == "amin" || name == "min") return "min";
  if (name != "none") decline(cat("unknown reduction '", name, "'"));
  return name;
}

Operand identity_of(const std::string& reduction, DType dtype) {
  if (reduction == "max")
    return is_float(dtype) ? Operand(-kInfinity) : Operand(lowest_integer(dtype));
  if (reduction == "min")
    return is_float(dtype) ? Operand(kInfinity) : Operand(highest_integer(dtype));
  return reduction == "mul" ? 1 : 0;
}

// `indices` and `updates` have one shape. An element that no index names keeps its value.
Value reduce_into(Value x, Value indices, Value updates, int64_t axis, const std::string& name,
                  bool include_self) {
  if (indices.numel() == 0) return x;
  Builder& b = x.builder();
  const DType dtype = x.dtype();
  const std::string reduction = reduction_named(name);
  if (!include_self) {
    x = scatter_elements(x, indices, full_like(updates, identity_of(reduction, dtype)), axis);
  }
  Value result = scatter_combined(x, indices, updates, axis, reduction);
  if (b.strict() && is_float(dtype) && (reduction == "max" || reduction == "min")) {
    // ONNX leaves open what these reductions do with a NaN, whereas a sum always keeps it.
    const auto nans = [](Value values) { return where(is_nan(values), values, 0); };
    result = result + scatter_combined(nans(x), indices, nans(updates), axis, "add");
  }
  if (name != "mean") return result;
  const DType wide = is_float(dtype) ? compute_type(dtype) : DType::I64;
  const Value counts = scatter_elements(full(b, x.shape(), include_self ? 1 : 0, wide), indices,
                                        full(b, indices.shape(), 1, wide), axis, "add");
  const Value divisor = include_self ? counts : maximum(counts, 1);
  result = cast(result, wide);
  return cast(is_float(dtype) ? result / divisor : floor_divide(result, divisor), dtype);
}

bool includes_self(const Call& c) { return c["include_self"].value_or(true).boolean(); }

Value scatter(const Call& c, const std::string& reduction) {
  const Value x = at_least_vector(c.self());
  const Value index = at_least_vector(c.tensor("index"));
  if (index.numel() == 0) return c.self();
  require(index.rank() == x.rank(), "the input and the index differ in rank");
  Value updates = to_tensor(c.builder(), c["src"].value_or(c["value"]), x.dtype());
  if (updates.rank() == 0) updates = expand(updates, index.shape());
  // The source may be larger than the index.
  for (int64_t axis = 0; axis < index.rank(); ++axis)
    updates = narrow(updates, axis, 0, index.dim(axis));
  return reshape(reduce_into(x, index, updates, c.axis("dim", x), reduction, includes_self(c)),
                 c.self().shape());
}

// The index_* ops write whole slices along one axis.
Value write_slices(const Call& c, Value source, const std::string& reduction) {
  const Value x = at_least_vector(c.self());
  const Value index = cast(flatten(c.tensor("index")), DType::I64);
  const int64_t axis = c.axis("dim", x);
  Dims shape = x.shape();
  shape[axis] = index.dim(0);
  if (product(shape) == 0) return c.self();
  const Value updates = expand(cast(source, x.dtype()), shape);
  const Value result = reduction == "none" && axis == 0
                           ? scatter_nd(x, unsqueeze(index, {1}), updates)
                           : reduce_into(x, spread_along(index, axis, shape), updates, axis,
                                         reduction, includes_self(c));
  return reshape(result, c.self().shape());
}

Arg lower_index_add(const Call& c) {
  const Value source = c.tensor("source");
  const Arg& alpha = c["alpha"];
  if (alpha.is_constant_number() && alpha.number() == 1) return write_slices(c, source, "add");
  const Value factor = to_tensor(c.builder(), alpha, source.dtype());
  return write_slices(c, c.call("mul", {source, factor}), "add");
}

Arg lower_put(const Call& c) {
  const Value x = c.self();
  return reshape(
      scatter_combined(flatten(x), flatten(c.tensor("index")), flatten(c.tensor("source")), 0,
                       c.flag("accumulate") ? "add" : "none"),
      x.shape());
}

// The n-th selected element takes the n-th of the source. Counting keeps every size static.
Arg lower_masked_scatter(const Call& c) {
  const Value x = expand(c.self(), c.tensor("mask").shape());
  const Value source = flatten(c.tensor("source"));
  if (x.numel() == 0 || source.numel() == 0) return x;
  const Value mask = flatten(expand(cast(c.tensor("mask"), DType::Bool), x.shape()));
  // A spare element in front serves those that are not selected, even if the source is empty.
  const Value supply = concat({full(c.builder(), {1}, 0, x.dtype()), source}, 0);
  const Value taken = gather(supply, cumsum(cast(mask, DType::I64), 0), 0);
  return reshape(where(mask, taken, flatten(x)), x.shape());
}

}  // namespace

void add_scattering_rules(LoweringRules& rules) {
  rules.add({"scatter", "scatter_reduce"},
            [](const Call& c) { return scatter(c, c["reduce"].value_or("none").string()); });
  rules.add("scatter_add", [](const Call& c) { return scatter(c, "add"); });
  rules.add("index_add", lower_index_add);
  rules.add({"index_copy", "index_reduce"}, [](const Call& c) {
    return write_slices(c, c.tensor("source"), c["reduce"].value_or("none").string());
  });
  rules.add("index_fill", [](const Call& c) {
    return write_slices(c, to_tensor(c.builder(), c["value"], c.self().dtype()), "none");
  });
  rules.add("put", lower_put);
  rules.add("masked_scatter", lower_masked_scatter);
}

}  // namespace opcast
