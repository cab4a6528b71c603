#include "builder/infer.h"

#include <algorithm>

#include "builder/ops.h"
#include "builder/type_rules.h"
#include "support/error.h"

namespace opcast {
namespace type_rules {
namespace {

std::string describe(const Query& q, const char* fault) {
  Strings types;
  for (const Value input : q.inputs) types.push_back(input ? to_string(input.type()) : "_");
  return cat(q.op, "(", join(types, ", "), "): ", fault);
}

}  // namespace

bool Query::has_list(size_t index, std::string_view name) const {
  return (*this)[index] || attributes.has(name);
}

Dims Query::list(size_t index, std::string_view name, Interval range) const {
  if (std::optional<Dims> known = known_list(inputs, attributes, index, name)) return *known;
  constexpr int64_t kLongestList = 1 << 16;
  const Dim length = (*this)[index].numel();
  expect(length.is_static() && length.value() <= kLongestList,
         "a list of sizes or axes must have a fixed length");
  Dims unknown;
  const Node* joined = (*this)[index].produced_by(Op::Concat);
  for (const Value part : joined != nullptr ? joined->inputs : Values{(*this)[index]}) {
    if (const Dims* known = part.contents()) {
      unknown.insert(unknown.end(), known->begin(), known->end());
      continue;
    }
    for (int64_t i = 0; i < part.numel().value(); ++i) unknown.push_back(graph.new_symbol(range));
  }
  return unknown;
}

Ints Query::axes(size_t index, std::string_view name, int64_t rank) const {
  const Dims given = list(index, name);
  expect(is_static(given), "the axes must be constant");
  Ints result;
  for (int64_t axis : static_values(given)) {
    expect(axis >= -rank && axis < rank, "an axis is out of range");
    if (axis < 0) axis += rank;
    expect(std::ranges::count(result, axis) == 0, "an axis is repeated");
    result.push_back(axis);
  }
  return result;
}

size_t Query::axis(int64_t otherwise, int64_t rank) const {
  const int64_t given = attributes.int_or("axis", otherwise);
  expect(given >= -rank && given < rank, "the axis is out of range");
  return static_cast<size_t>(given < 0 ? given + rank : given);
}

Types Query::result(Dims shape) const { return {Type{(*this)[0].dtype(), std::move(shape)}}; }

Dim Query::agree(const Dim& a, const Dim& b) const {
  if (a == b) return a;
  expect(!a.is_static() || !b.is_static(), "the sizes do not match");
  return b.is_static() || (is_anonymous(a) && !is_anonymous(b)) ? b : a;
}

void Query::require_one_dtype(Value a, Value b) const {
  require_type(a.dtype() == b.dtype(), "the dtypes differ");
}

void Query::require_type(bool condition, const char* what) const {
  if (!condition) throw IllTyped(describe(*this, what));
}

void Query::expect(bool condition, const char* what) const {
  if (!condition) decline(describe(*this, what));
}

namespace {

Types declared(const Query& q) {
  throw InternalError(cat(q.op, " takes its types from its source, so it needs emit_typed"));
}

Types same(const Query& q) { return {q[0].type()}; }
Types cast(const Query& q) { return {Type{q.attributes.at("to").as_dtype(), q[0].shape()}}; }
Types predicate(const Query& q) { return {Type{DType::Bool, q[0].shape()}}; }

Types broadcast(const Query& q) {
  q.require_one_dtype(q[0], q[1]);
  return q.result(broadcast_shapes(q[0].shape(), q[1].shape()));
}

Types compare(const Query& q) {
  Types types = broadcast(q);
  types[0].dtype = DType::Bool;
  return types;
}

Types where(const Query& q) {
  q.require_type(q[0].dtype() == DType::Bool, "the condition must be bool");
  q.require_one_dtype(q[1], q[2]);
  const Dims choices = broadcast_shapes(q[1].shape(), q[2].shape());
  return {Type{q[1].dtype(), broadcast_shapes(choices, q[0].shape())}};
}

Dims reduced_shape(const Query& q, const Ints& axes) {
  const bool keep = q.attributes.int_or("keepdims", 1) != 0;
  Dims shape;
  for (int64_t axis = 0; axis < q[0].rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) {
      shape.push_back(q[0].dim(axis));
    } else if (keep) {
      shape.emplace_back(1);
    }
  }
  return shape;
}

Types reduce(const Query& q) {
  const int64_t rank = q[0].rank();
  const Ints axes = q.has_list(1, "axes") ? q.axes(1, "axes", rank) : axis_range(0, rank);
  return q.result(reduced_shape(q, axes));
}

Types arg_reduce(const Query& q) {
  return {Type{DType::I64, reduced_shape(q, {static_cast<int64_t>(q.axis(0, q[0].rank()))})}};
}

Types top_k(const Query& q) {
  const Dims k = q.list(1, "k", {0, Interval::kMax});
  q.expect(k.size() == 1, "k must be one number");
  Dims shape = q[0].shape();
  Dim& size = shape[q.axis(-1, q[0].rank())];
  q.expect(!known_lt(size, k[0]) && !known_lt(k[0], 0), "k is out of range");
  size = k[0];
  return {Type{q[0].dtype(), shape}, Type{DType::I64, shape}};
}

Types non_zero(const Query& q) {
  return {Type{DType::I64, {q[0].rank(), q.graph.new_symbol({0, q[0].numel().range().high})}}};
}

Types constant_of_shape(const Query& q) {
  const Attribute* value = q.attributes.find("value");
  const DType dtype = value ? value->as_tensor().dtype() : DType::F32;
  Dims shape = q.list(0, "shape", {0, Interval::kMax});
  for (const Dim& size : shape) q.expect(!known_lt(size, 0), "a size is negative");
  return {Type{dtype, std::move(shape)}};
}

Types range(const Query& q) {
  q.require_one_dtype(q[0], q[1]);
  q.require_one_dtype(q[0], q[2]);
  q.expect(q[0].rank() + q[1].rank() + q[2].rank() == 0, "the operands must be scalars");
  const Dims* start = q[0].contents();
  const Dims* limit = q[1].contents();
  const Dims* step = q[2].contents();
  if (start && limit && step) {
    const Dim span = limit->front() - start->front();
    const Dim& delta = step->front();
    q.expect(delta != 0, "the step is zero");
    if (known_lt(0, delta)) return q.result({max(ceil_div(span, delta), 0)});
    if (known_lt(delta, 0)) return q.result({max(ceil_div(-span, -delta), 0)});
  }
  return q.result({q.graph.new_symbol()});
}

Types constant(const Query& q) {
  const Tensor& value = q.attributes.at("value").as_tensor();
  return {Type{value.dtype(), to_dims(value.shape())}};
}

Types as_complex(const Query& q) {
  q.agree(q[0].dim(-1), 2);
  return {Type{q[0].dtype() == DType::F64 ? DType::C128 : DType::C64,
               {q[0].shape().begin(), q[0].shape().end() - 1}}};
}

Types as_quantized(const Query& q) {
  const DType stored = q[0].dtype();
  return {Type{stored == DType::I8   ? DType::QInt8
               : stored == DType::U8 ? DType::QUInt8
                                     : DType::QInt32,
               q[0].shape()}};
}

Types multinomial(const Query& q) {
  const Attribute* dtype = q.attributes.find("dtype");
  return {Type{dtype ? dtype->as_dtype() : DType::I32,
               {q[0].dim(0), q.attributes.int_or("sample_size", 1)}}};
}

Types dynamic_quantize(const Query& q) {
  return {Type{DType::U8, q[0].shape()}, Type{DType::F32, {}}, Type{DType::U8, {}}};
}

Types random_like(const Query& q) {
  const Attribute* dtype = q.attributes.find("dtype");
  return {Type{dtype ? dtype->as_dtype() : q[0].dtype(), q[0].shape()}};
}

Types quantize(const Query& q) { return {Type{q[2] ? q[2].dtype() : DType::U8, q[0].shape()}}; }
Types dequantize(const Query& q) { return {Type{q[1].dtype(), q[0].shape()}}; }

using Rule = Types (*)(const Query&);
constexpr Rule kRules[] = {
#define OP(name, domain, rule, traits) rule,
#include "ir/ops.def"
#undef OP
};

}  // namespace
}  // namespace type_rules

bool has_type_rule(Op op) {
  return type_rules::kRules[static_cast<size_t>(op)] != type_rules::declared;
}

Types infer_types(Graph& graph, Op op, const Values& inputs, const Attributes& attributes,
                  std::span<const Region> regions) {
  return type_rules::kRules[static_cast<size_t>(op)]({graph, op, inputs, attributes, regions});
}

std::optional<Dims> known_elements(Value value) {
  if (const Dims* contents = value.contents()) return *contents;
  const Tensor* tensor = value.constant();
  if (tensor && tensor->rank() <= 1 && is_integer(tensor->dtype())) return to_dims(tensor->ints());
  return std::nullopt;
}

std::optional<Dims> known_list(const Values& inputs, const Attributes& attributes, size_t index,
                               std::string_view name) {
  if (index < inputs.size() && inputs[index]) return known_elements(inputs[index]);
  const Attribute* attribute = attributes.find(name);
  if (!attribute) return std::nullopt;
  if (attribute->kind() == Attribute::Kind::Int) return Dims{Dim(attribute->as_int())};
  return to_dims(attribute->as_ints());
}

}  // namespace opcast
