#include "legalise/casts.h"

#include <algorithm>
#include <cstdint>

#include "legalise/ranges.h"
#include "targets/check.h"
#include "targets/onnx_schema.h"

namespace opcast {
namespace {

// Whether `x` comes through a cast to `middle` unchanged.
bool survives(Value x, DType middle) {
  if (holds_exactly(middle, x.dtype())) return true;
  const Node* conversion = is_float(x.dtype()) ? x.produced_by(Op::Cast) : nullptr;
  const Value source = conversion != nullptr ? conversion->input(0) : x;
  if (!is_integer_or_bool(source.dtype()) || source.dtype() == DType::U64) return false;
  const Interval range = value_range(source);
  return contains(exact_integers(middle), range) && contains(exact_integers(x.dtype()), range);
}

bool holds_tensors_only(const Node& node) {
  const auto is_tensor = [](Value x) { return !x || x.type().kind == Type::Kind::Tensor; };
  return node.regions.empty() && std::all_of(node.inputs.begin(), node.inputs.end(), is_tensor) &&
         std::all_of(node.outputs.begin(), node.outputs.end(), is_tensor);
}

// Whether a parameter has the node's principal dtype by definition, and not by chance as an index
// may.
bool carries_data(const Node& node, const OnnxSchema::Parameter* parameter) {
  const OnnxSchema* schema = ir_schema(node.op);
  if (schema == nullptr || node.op == Op::Pow || is_float(principal_dtype(node))) return true;
  const bool by_result =
      node.op == Op::Where || node.op == Op::OneHot || node.op == Op::ConstantOfShape;
  return parameter != nullptr &&
         parameter->type_variable ==
             (by_result ? schema->outputs : schema->inputs).at(0).type_variable;
}

// A float that is too large for an integer type does not wrap around, so it goes through int64.
Value cast_back(Value x, DType dtype, const Node& node) {
  if (is_float(x.dtype()) && is_integer(dtype) && has_trait(node.op, kOverflows) &&
      !contains(dtype_range(dtype), working_range(node))) {
    x = cast(x, contains(dtype_range(DType::I32), working_range(node)) ? DType::I32 : DType::I64);
    // onnxruntime would skip the int64 step if the two casts were neighbours.
    if (x.dtype() == DType::I64 && dtype != DType::I64) x = -(-x);
  }
  return cast(x, dtype);
}

bool takes_int32(const OnnxSchema* schema, const OnnxSchema::Parameter* parameter) {
  return schema == nullptr || (parameter != nullptr && parameter->dtypes[0].has(DType::I32));
}

}  // namespace

Attributes with_dtype(Attributes attributes, DType from, DType to) {
  for (const auto& [name, value] : Attributes(attributes)) {
    if (value.kind() == Attribute::Kind::DType && value.as_dtype() == from)
      attributes.set(name, to);
    if (value.kind() == Attribute::Kind::Tensor && value.as_tensor().dtype() == from) {
      attributes.set(name, value.as_tensor().cast(to));
    }
  }
  return attributes;
}

Value merge_casts(const Node& node, const Legality& legality) {
  const Node* first = node.op == Op::Cast ? node.input(0).produced_by(Op::Cast) : nullptr;
  if (first == nullptr) return {};
  const Value source = first->input(0);
  const DType middle = node.input(0).dtype();
  const DType to = node.output().dtype();
  // Two integer casts in a row keep the low bits that the narrower one keeps.
  const bool keeps_low_bits = is_integer(source.dtype()) && is_integer(middle) && is_integer(to) &&
                              byte_size(middle) >= byte_size(to);
  if (legality.target().int32 && middle == DType::I64 && source.dtype() != DType::I32 &&
      to == DType::I32) {
    return cast(source, to);
  }
  if (!keeps_low_bits && !survives(source, middle)) return {};
  // Only an integer wraps around.
  if (is_float(source.dtype()) && is_integer(middle) && is_integer(to) && !survives(source, to))
    return {};
  if (source.dtype() == to) return source;
  return legality.can_cast(source.dtype(), to) ? cast(source, to) : Value();
}

Values on_dtype(Builder& b, const Node& node, DType dtype,
                const std::function<Value(Value)>& convert) {
  if (!holds_tensors_only(node) || node.op == Op::Cast) return {};
  const OnnxSchema* schema = ir_schema(node.op);
  const DType original = principal_dtype(node);
  Values inputs = node.inputs;
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (inputs[index] && inputs[index].dtype() == original &&
        carries_data(node, schema != nullptr ? schema->input(index) : nullptr)) {
      inputs[index] = convert(inputs[index]);
    }
  }
  Types types;
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    Type& type = types.emplace_back(node.outputs[index].type());
    if (type.dtype == original &&
        carries_data(node, schema != nullptr ? schema->output(index) : nullptr)) {
      type.dtype = dtype;
    }
  }
  Values results = b.emit_typed(node.op, std::move(inputs),
                                with_dtype(node.attributes, original, dtype), std::move(types));
  for (size_t index = 0; index < results.size(); ++index) {
    results[index] = cast_back(results[index], node.outputs[index].dtype(), node);
  }
  return results;
}

Value as_int32(Value x) {
  if (const Tensor* constant = x.constant();
      constant != nullptr && !contains(dtype_range(DType::I32), value_range(x))) {
    Ints values = constant->ints();
    for (int64_t& value : values) value = std::clamp<int64_t>(value, INT32_MIN, INT32_MAX);
    return x.builder().constant(Tensor::from_ints(DType::I32, constant->shape(), values));
  }
  const Node* widening = x.produced_by(Op::Cast);
  return cast(widening != nullptr ? widening->input(0) : x, DType::I32);
}

Values on_int32(Builder& b, const Node& node) {
  if (!holds_tensors_only(node) || node.op == Op::Cast || node.op == Op::Constant ||
      node.op == Op::Sizes)
    return {};
  const OnnxSchema* schema = ir_schema(node.op);
  const bool works_on_int64 = principal_dtype(node) == DType::I64;
  bool changed = works_on_int64;
  Values inputs = node.inputs;
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (!inputs[index] || inputs[index].dtype() != DType::I64) continue;
    const OnnxSchema::Parameter* parameter = schema != nullptr ? schema->input(index) : nullptr;
    if (!takes_int32(schema, parameter) && !(works_on_int64 && carries_data(node, parameter)))
      continue;
    require(node.op != Op::Range || inputs[index].constant() == nullptr ||
                contains(dtype_range(DType::I32), value_range(inputs[index])),
            "its bounds do not fit in int32");
    inputs[index] = as_int32(inputs[index]);
    changed = true;
  }
  if (!changed) return {};
  Types types;
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    Type& type = types.emplace_back(node.outputs[index].type());
    if (works_on_int64 && type.dtype == DType::I64 &&
        carries_data(node, schema != nullptr ? schema->output(index) : nullptr)) {
      type.dtype = DType::I32;
    }
  }
  Values results =
      b.emit_typed(node.op, std::move(inputs), with_dtype(node.attributes, DType::I64, DType::I32),
                   std::move(types));
  for (size_t index = 0; index < results.size(); ++index)
    results[index] = cast(results[index], node.outputs[index].dtype());
  return results;
}

}  // namespace opcast
