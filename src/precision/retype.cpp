#include "precision/retype.h"

#include <algorithm>
#include <utility>

#include "legalise/casts.h"
#include "targets/onnx_schema.h"

namespace opcast {
namespace {

class Retyper {
 public:
  Retyper(Graph& graph, const Retyping& retyping)
      : graph_(graph), retyping_(retyping), originals_(graph.value_count()) {}

  void run() {
    Region& body = graph_.body;
    std::vector<std::optional<DType>> result_types;
    for (const Value result : body.results) result_types.push_back(retyping_.of_port(result));
    for (const Value input : body.parameters) define(input, retyping_.of_port(input));
    retype_nodes(body);
    for (size_t i = 0; i < body.results.size(); ++i) {
      const Node* producer = body.results[i]->producer;
      use(body.results[i], result_types[i], body, producer ? producer->origin : nullptr);
    }
  }

 private:
  void define(Value x, std::optional<DType> dtype) {
    if (!dtype || !retyping_.from.has(x.dtype()) || x.type().kind != Type::Kind::Tensor) return;
    originals_[x->id] = std::exchange(x->type.dtype, *dtype);
  }

  void use(Value& x, std::optional<DType> dtype, Region& region, const OriginPtr& origin) {
    if (!x || x.type().kind != Type::Kind::Tensor) return;
    const DType original = originals_[x->id].value_or(x.dtype());
    const DType wanted = dtype.value_or(original);
    if (!retyping_.from.has(original) || x.dtype() == wanted) return;
    Node* cast = region.nodes.emplace_back(graph_.new_node(Op::Cast));
    cast->inputs = {x};
    cast->attributes.set("to", wanted);
    cast->origin = origin;
    x = graph_.new_value({wanted, x.shape()}, cast);
    cast->outputs = {x};
  }

  void retype_nodes(Region& region) {
    for (Node* node : std::exchange(region.nodes, {})) {
      const std::optional<DType> dtype =
          has_fixed_types(*node) ? std::nullopt : retyping_.of_node(*node);
      for (size_t i = 0; i < node->inputs.size() && !takes_any_float(*node); ++i) {
        use(node->inputs[i], takes_only_float32(*node, i) ? DType::F32 : dtype, region,
            node->origin);
      }
      for (Region& nested : node->regions) {
        for (const Value parameter : nested.parameters) define(parameter, dtype);
        retype_nodes(nested);
        for (Value& result : nested.results) use(result, dtype, nested, node->origin);
      }
      for (const DType from : {DType::F16, DType::BF16, DType::F32}) {
        if (!dtype || *dtype == from || !retyping_.from.has(from)) continue;
        node->attributes = with_dtype(node->attributes, from, *dtype);
      }
      for (const Value output : node->outputs) define(output, dtype);
      region.nodes.push_back(node);
    }
  }

  Graph& graph_;
  const Retyping& retyping_;
  std::vector<std::optional<DType>> originals_;  // by id, of the values that were retyped
};

}  // namespace

void retype(Graph& graph, const Retyping& retyping) { Retyper(graph, retyping).run(); }

bool takes_any_float(const Node& node) {
  return node.op == Op::Cast || node.op == Op::Shape || node.op == Op::Sizes;
}

bool takes_only_float32(const Node& node, size_t operand) {
  const OnnxSchema* schema = ir_schema(node.op);
  const OnnxSchema::Parameter* parameter = schema != nullptr ? schema->input(operand) : nullptr;
  return parameter != nullptr && parameter->dtypes[0].has(DType::F32) &&
         !parameter->dtypes[0].has(DType::F16);
}

bool has_fixed_types(const Node& node) {
  const auto is_container = [](Value x) { return x && x.type().kind != Type::Kind::Tensor; };
  return domain_of(node.op) == Domain::Foreign || std::ranges::any_of(node.inputs, is_container) ||
         std::ranges::any_of(node.outputs, is_container);
}

}  // namespace opcast
