#include "ir/graph.h"

#include <algorithm>
#include <deque>
#include <string_view>

#include "support/error.h"

namespace opcast {
namespace {

constexpr std::string_view kAnonymousPrefix = "anon__";

void add_uses(const Values& values) {
  for (const Value value : values) {
    if (value) ++value->uses;
  }
}

void clear_uses(const Region& region) {
  for (const Value parameter : region.parameters) parameter->uses = 0;
  for (const Node* node : region.nodes) {
    for (const Value output : node->outputs) output->uses = 0;
    for (const Region& nested : node->regions) clear_uses(nested);
  }
}

// Walks backwards, so a node's uses are complete by the time it is reached.
void sweep(Region& region) {
  add_uses(region.results);
  for (size_t i = region.nodes.size(); i-- > 0;) {
    Node*& node = region.nodes[i];
    if (std::ranges::none_of(node->outputs, [](Value output) { return output->uses > 0; })) {
      node = nullptr;
      continue;
    }
    add_uses(node->inputs);
    for (Region& nested : node->regions) sweep(nested);
  }
  std::erase(region.nodes, nullptr);
}

}  // namespace

std::string to_string(const Type& type) {
  std::string tensor = cat(type.dtype, type.shape);
  if (type.kind == Type::Kind::Tensor) return tensor;
  return cat(type.kind == Type::Kind::Sequence ? "sequence<" : "optional<", tensor, ">");
}

ValueInfo* Value::operator->() const {
  if (info_ == nullptr) throw IllTyped("a required operand is missing");
  return info_;
}

const Type& Value::type() const { return (*this)->type; }
DType Value::dtype() const { return type().dtype; }
const Dims& Value::shape() const { return type().shape; }
int64_t Value::rank() const { return static_cast<int64_t>(shape().size()); }
Dim Value::numel() const { return product(shape()); }

const Dim& Value::dim(int64_t axis) const {
  const int64_t count = rank();
  if (axis < -count || axis >= count) decline(cat(type(), " has no axis ", axis));
  return shape()[static_cast<size_t>(axis < 0 ? axis + count : axis)];
}

const Tensor* Value::constant() const {
  const Node* node = produced_by(Op::Constant);
  return node ? &node->attributes.at("value").as_tensor() : nullptr;
}

const Dims* Value::contents() const {
  return info_ && info_->contents ? &*info_->contents : nullptr;
}

Node* Value::produced_by(Op op) const {
  return info_ && info_->producer && info_->producer->op == op ? info_->producer : nullptr;
}

Builder& Value::builder() const {
  Builder* builder = (*this)->graph->builder;
  check_invariant(builder != nullptr, "no builder is at work on the graph");
  return *builder;
}

Types types_of(const Values& values) {
  Types types;
  types.reserve(values.size());
  for (const Value value : values) types.push_back(value.type());
  return types;
}

// Deques, because nodes and values are held by address.
struct Graph::Arena {
  std::deque<Node> nodes;
  std::deque<ValueInfo> values;
  int64_t symbols = 0;
};

Graph::Graph() : arena_(std::make_unique<Arena>()) {}
Graph::~Graph() = default;

Node* Graph::new_node(Op op) {
  Node& node = arena_->nodes.emplace_back();
  node.op = op;
  return &node;
}

Value Graph::new_value(Type type, Node* producer) {
  // Twice what PyTorch allows, as a rule may split each axis in two.
  constexpr size_t kMostAxes = 128;
  require(type.shape.size() <= kMostAxes, "a tensor is past the limit of 64 axes");
  ValueInfo& info = arena_->values.emplace_back();
  info.graph = this;
  info.producer = producer;
  info.id = static_cast<uint32_t>(arena_->values.size() - 1);
  info.type = std::move(type);
  return Value(&info);
}

size_t Graph::value_count() const { return arena_->values.size(); }

Dim Graph::new_symbol(Interval range) {
  return Dim::symbol(cat(kAnonymousPrefix, arena_->symbols++), range);
}

bool is_anonymous(const Dim& dim) {
  const std::string* name = dim.symbol_name();
  return name && name->starts_with(kAnonymousPrefix);
}

void for_each_node(const Region& region, const std::function<void(Node&)>& visit) {
  for (Node* node : region.nodes) {
    for (const Region& nested : node->regions) for_each_node(nested, visit);
    visit(*node);
  }
}

bool has_op(const Graph& graph, Op op) {
  bool found = false;
  for_each_node(graph.body, [&](const Node& node) { found = found || node.op == op; });
  return found;
}

void count_uses(Graph& graph) {
  clear_uses(graph.body);
  add_uses(graph.body.results);
  for_each_node(graph.body, [](const Node& node) {
    add_uses(node.inputs);
    for (const Region& nested : node.regions) add_uses(nested.results);
  });
}

void remove_dead_nodes(Graph& graph) {
  clear_uses(graph.body);
  sweep(graph.body);
}

}  // namespace opcast
