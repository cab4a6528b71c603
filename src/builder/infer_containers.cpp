// Type rules for control flow, sequences and optionals.
#include <algorithm>

#include "builder/infer.h"
#include "builder/type_rules.h"

namespace opcast::type_rules {
namespace {

using Kind = Type::Kind;

Type as_kind(Type type, Kind kind) {
  type.kind = kind;
  return type;
}

Type element_of(const Query& q) {
  q.require_type(q[0].type().kind != Kind::Tensor, "it needs a sequence or an optional");
  return as_kind(q[0].type(), Kind::Tensor);
}

// A carried value may change its sizes only where the body's parameter leaves them open.
void check_carried(const Query& q, const Type& value, const Type& parameter) {
  q.require_type(value.kind == parameter.kind && value.dtype == parameter.dtype &&
                     value.shape.size() == parameter.shape.size(),
                 "a carried value changes its type");
  for (size_t axis = 0; axis < value.shape.size(); ++axis)
    q.agree(value.shape[axis], parameter.shape[axis]);
}

}  // namespace

Types branch(const Query& q) {
  q.require_type(q[0].dtype() == DType::Bool, "the condition is not bool");
  q.require_type(q.regions.size() == 2, "it needs two regions");
  const Region& yes = q.regions[0];
  const Region& no = q.regions[1];
  q.require_type(
      yes.parameters.empty() && no.parameters.empty() && yes.results.size() == no.results.size(),
      "a branch has parameters, or the wrong number of results");
  Types types;
  for (size_t i = 0; i < yes.results.size(); ++i)
    types.push_back(either_type(q.graph, yes.results[i].type(), no.results[i].type()));
  return types;
}

Types loop(const Query& q) {
  q.require_type(q.regions.size() == 1, "it needs one region");
  const Region& body = q.regions[0];
  const size_t carried = std::max<size_t>(q.inputs.size(), 2) - 2;
  q.require_type(body.parameters.size() == carried + 2 && body.results.size() > carried,
                 "the body has the wrong number of parameters or results");
  q.require_type(body.results[0].dtype() == DType::Bool, "the body's condition is not bool");
  const Dim iterations = q.graph.new_symbol();
  Types types;
  for (size_t i = 0; i + 1 < body.results.size(); ++i) {
    Type type = body.results[i + 1].type();
    if (i < carried) {
      check_carried(q, q[i + 2].type(), body.parameters[i + 2].type());
      check_carried(q, type, body.parameters[i + 2].type());
      type = either_type(q.graph, q[i + 2].type(), type);
    } else {
      type.shape.insert(type.shape.begin(), iterations);
    }
    types.push_back(std::move(type));
  }
  return types;
}

Types sequence_construct(const Query& q) {
  Type element = q[0].type();
  for (const Value item : q.inputs) element = either_type(q.graph, element, item.type());
  return {as_kind(element, Kind::Sequence)};
}

Types sequence_insert(const Query& q) {
  if (q[0].produced_by(Op::SequenceEmpty) != nullptr) return {as_kind(q[1].type(), Kind::Sequence)};
  return {as_kind(either_type(q.graph, element_of(q), q[1].type()), Kind::Sequence)};
}

// A size that is a sequence's own symbol differs between its items, so each item gets a new one.
Types element(const Query& q) {
  Type type = element_of(q);
  for (Dim& size : type.shape) {
    if (q.op == Op::SequenceAt && is_anonymous(size)) size = q.graph.new_symbol(size.range());
  }
  return {type};
}

Types sequence_length(const Query& q) {
  q.require_type(q[0].type().kind == Kind::Sequence, "it needs a sequence");
  return {Type{DType::I64, {}}};
}

Types split_to_sequence(const Query& q) {
  Type type = as_kind(q[0].type(), Kind::Sequence);
  const size_t axis = q.axis(0, q[0].rank());
  if (!q[1] && q.attributes.int_or("keepdims", 1) == 0) {
    type.shape.erase(type.shape.begin() + static_cast<ptrdiff_t>(axis));
  } else {
    type.shape[axis] = q[1] ? q.graph.new_symbol() : 1;
  }
  return {type};
}

Types concat_from_sequence(const Query& q) {
  Type type = element_of(q);
  if (q.attributes.int_or("new_axis", 0) != 0) {
    const auto axis = static_cast<ptrdiff_t>(q.axis(0, q[0].rank() + 1));
    type.shape.insert(type.shape.begin() + axis, q.graph.new_symbol());
  } else {
    type.shape[q.axis(0, q[0].rank())] = q.graph.new_symbol();
  }
  return {type};
}

Types optional(const Query& q) { return {as_kind(q[0].type(), Kind::Optional)}; }
Types has_element(const Query& /*q*/) { return {Type{DType::Bool, {}}}; }

}  // namespace opcast::type_rules
