#include "builder/builder_state.h"

#include <algorithm>
#include <utility>

#include "builder/contents.h"
#include "builder/fold.h"
#include "builder/fold_arithmetic.h"
#include "builder/no_op.h"
#include "builder/ops.h"
#include "support/error.h"
#include "support/interrupt.h"
#include "support/work_limit.h"
#include "tensor/elements.h"

namespace opcast {
namespace {

// Computed constants stay in memory as long as the graph does, so their total has a limit.
constexpr uint64_t kMostFoldedBytes = uint64_t{128} << 20U;
constexpr uint64_t kAlwaysFoldedBytes = 8192;
// So has the work, since a sum can read millions of elements and keep one.
constexpr double kMostFoldingWork = work_limit(size_t{1} << 27U);
constexpr double kAlwaysFoldedWork = 8192;

// The elements or products that folding the node computes. A larger result is a recipe, or stays a
// node.
double folding_work(const Node& node) {
  const auto count = [](Value value) {
    return is_static(value.shape()) ? static_cast<double>(value.numel().value()) : 0;
  };
  if (has_trait(node.op, kReduction)) return count(node.input(0));
  const double results = count(node.output());
  if (node.op == Op::MatMul) return results * static_cast<double>(node.input(0).dim(-1).value());
  return results <= kMostComputedElements ? results : 0;
}

// A rule can emit a node for each unit of an argument, as that of diff(x, n) does. So while a front
// end builds the graph, its values may grow past the first figure only by the second for each call.
constexpr size_t kMostValuesAtOnce = work_limit(1'000'000);
constexpr size_t kValuesForEachCall = 256;

Value resolved(Value value) {
  while (value && value->replacement) value = Value(value->replacement);
  return value;
}

Values resolved(Values values) {
  for (Value& value : values) value = resolved(value);
  return values;
}

void add_uses(const Values& values) {
  for (const Value value : values) {
    if (value) ++value->uses;
  }
}

void drop_uses(const Values& values) {
  for (const Value value : values) {
    if (value && value->uses > 0) --value->uses;
  }
}

// The name of the largest weight among the operands.
std::string weight_name(const Node& node) {
  Value largest;
  for (const Value input : node.inputs) {
    if (!input || input->name.empty()) continue;
    if (!largest || input.constant()->numel() > largest.constant()->numel()) largest = input;
  }
  return largest ? largest->name : std::string();
}

// Later nodes were typed with the old value's sizes, so its replacement goes by the same.
void carry_knowledge(Value old, Value replacement) {
  Dims& shape = replacement->type.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!shape[axis].is_static()) shape[axis] = old.shape()[axis];
  }
  if (!replacement->contents && can_hold_sizes(replacement.type())) {
    replacement->contents = old->contents;
  }
}

// A Sizes node records what it reads from each operand, since a rewrite may put a value there whose
// own type spells that size differently. An axis is stored as it is, and element i as -1 - i.
constexpr const char* kSourceSizes = "sizes";
constexpr const char* kSourcePlaces = "places";

}  // namespace

Builder::State::State(Builder& builder, Graph& graph, Diagnostics& diagnostics, SizeMode mode)
    : graph(graph),
      diagnostics(diagnostics),
      builder_(builder),
      mode_(mode),
      regions_{&graph.body},
      is_front_end_(graph.value_count() == 0) {
  for (const Value parameter : graph.body.parameters) learn_sizes(parameter);
}

Builder::State::Scope::Scope(State& state, Region& region) : state_(state), mark_(state.mark()) {
  state.regions_.push_back(&region);
  state.learn_region(region);
}

Builder::State::Scope::~Scope() {
  state_.regions_.pop_back();
  state_.forget_since(mark_);
}

size_t Builder::State::mark() {
  marks_.push_back({nodes_.mark(), sizes_.mark(), named_.size()});
  return marks_.size() - 1;
}

void Builder::State::forget_since(size_t mark) {
  const Mark& then = marks_[mark];
  nodes_.forget_since(then.nodes);
  sizes_.forget_since(then.sizes);
  for (; named_.size() > then.named; named_.pop_back()) named_.back()->contents.reset();
}

// Constants stay, because the table of constants has no scopes.
void Builder::State::drop_nodes_since(size_t count) {
  std::vector<Node*>& nodes = current().nodes;
  for (size_t i = count; i < nodes.size(); ++i) {
    drop_uses(nodes[i]->inputs);
    if (nodes[i]->op == Op::Constant) nodes[count++] = nodes[i];
  }
  nodes.resize(count);
}

Node* Builder::State::new_node(Op op, Values inputs, Attributes attributes, Types types) {
  require(!types.empty(), "a node has no results");
  if (is_front_end_ && graph.value_count() > kMostValuesAtOnce + calls * kValuesForEachCall) {
    throw UnsupportedError(
        {{origin, "", cat("the model unrolls past the limit of ", kMostValuesAtOnce, " tensors"),
          "check the counts that this call is given"}});
  }
  Node* node = graph.new_node(op);
  while (!inputs.empty() && !inputs.back()) inputs.pop_back();
  node->inputs = resolved(std::move(inputs));
  node->attributes = std::move(attributes);
  node->origin = origin;
  node->outputs.reserve(types.size());
  for (Type& type : types) node->outputs.push_back(graph.new_value(std::move(type), node));
  return node;
}

Values Builder::State::add(Node& node) {
  add_uses(node.inputs);
  for (const Region& region : node.regions) add_uses(region.results);
  return settle(node);
}

Values Builder::State::settle(Node& node) {
  poll_interrupt();
  const size_t first_new_id = graph.value_count();
  const bool reusable = !has_trait(node.op, kUnrepeatable);
  const size_t hash = reusable ? NodeTable::hash(node) : 0;
  std::optional<Values> replacements;
  if (const Node* earlier = reusable ? nodes_.find(node, hash) : nullptr) {
    replacements = resolved(earlier->outputs);
  } else {
    replacements = simplify(node);
    if (!replacements) replacements = offer(node);
    // A replaced node is remembered too, which saves folding or rewriting its equals. One that is
    // kept may have been edited in place.
    if (reusable) nodes_.insert(&node, replacements || !rewriter_ ? hash : NodeTable::hash(node));
  }
  if (!replacements) {
    append(node);
    return node.outputs;
  }
  replace(node, *replacements, first_new_id);
  return std::move(*replacements);
}

std::optional<Values> Builder::State::simplify(Node& node) {
  if (node.op == Op::If) {
    const std::optional<double> condition = constant_number(node.input(0));
    if (!condition) return std::nullopt;
    Region& taken = node.regions.at(*condition != 0 ? 0 : 1);
    replay(taken, taken.nodes);
    return taken.results;
  }
  if (has_trait(node.op, kUnrepeatable) || node.op == Op::Sizes) return std::nullopt;
  if (const Value same = unchanged_operand(node)) return Values{resolved(same)};
  if (std::optional<Values> folded = fold(node)) return folded;
  if (std::optional<Tensor> answer = decide_comparison(node)) {
    return Values{constant(std::move(*answer), {})};
  }
  if (const Value folded = fold_sizes(node)) return Values{folded};
  return std::nullopt;
}

std::optional<Values> Builder::State::fold(const Node& node) {
  const auto is_fixed = [](Value input) {
    return !input || (input.constant() && !input.constant()->elements().is_sealed());
  };
  if (node.inputs.empty() || !std::ranges::all_of(node.inputs, is_fixed)) return std::nullopt;
  if (node.op == Op::Shape) return std::nullopt;  // `fold_sizes` does it, and takes no name
  const double work = folding_work(node);
  if (work > kAlwaysFoldedWork && folding_work_ > kMostFoldingWork) return std::nullopt;
  std::optional<std::vector<Tensor>> tensors = fold_constants(node);
  if (!tensors) return std::nullopt;
  if (tensors->front().elements().is_computed()) folding_work_ += work;
  uint64_t bytes = 0;
  for (const Tensor& tensor : *tensors) {
    if (tensor.elements().is_computed() && tensor.bytes() > kAlwaysFoldedBytes)
      bytes += tensor.bytes();
  }
  if (folded_bytes_ + bytes > kMostFoldedBytes) return std::nullopt;
  folded_bytes_ += bytes;
  Values results;
  for (Tensor& tensor : *tensors) results.push_back(constant(std::move(tensor), weight_name(node)));
  return results;
}

// Records the result's contents, and returns a simpler value that has them if there is one.
Value Builder::State::fold_sizes(Node& node) {
  const std::optional<Dims> contents = compute_contents(node);
  if (!contents) return {};
  const Value output = node.output();
  output->contents = contents;
  if (is_static(*contents)) {
    const Ints shape = static_values(output.shape());
    return constant(Tensor::from_ints(output.dtype(), shape, static_values(*contents)), {});
  }
  if (mode_ == SizeMode::Concrete || output.dtype() != DType::I64) return {};
  if (node.op == Op::Shape) learn_sizes(node.input(0));
  return try_sizes(*contents, output.rank() == 0);
}

std::optional<Values> Builder::State::offer(Node& node) {
  if (!rewriter_) return std::nullopt;
  const Values inputs = node.inputs;
  std::optional<Values> replacements = (*rewriter_)(node);
  if (node.inputs != inputs) {
    drop_uses(inputs);
    add_uses(node.inputs);
  }
  if (!replacements || *replacements == node.outputs) return std::nullopt;
  check_invariant(replacements->size() == node.outputs.size(), "a rewrite lost or gained a result");
  return resolved(std::move(*replacements));
}

void Builder::State::append(Node& node) {
  current().nodes.push_back(&node);
  for (const Value output : node.outputs) learn_sizes(output);
}

void Builder::State::replace(Node& node, const Values& replacements, size_t first_new_id) {
  drop_uses(node.inputs);
  for (size_t i = 0; i < replacements.size(); ++i) {
    const Value old = node.outputs[i];
    const Value replacement = replacements[i];
    if (!replacement) continue;  // an optional result that nothing uses
    old->replacement = replacement.get();
    replacement->uses += old->uses;
    if (replacement.rank() != old.rank() || replacement.type().kind != old.type().kind) continue;
    // An older value may be seen from places where this node's knowledge does not hold.
    if (replacement->id >= first_new_id) carry_knowledge(old, replacement);
    sizes_.learn(replacement, old.type(), old.contents());
  }
}

Value Builder::State::constant(Tensor tensor, std::string name) {
  Type type{tensor.dtype(), to_dims(tensor.shape())};
  Attributes attributes;
  attributes.set("value", std::move(tensor));
  Node* node = new_node(Op::Constant, {}, std::move(attributes), {std::move(type)});
  node->output()->name = std::move(name);
  return intern(*node);
}

Value Builder::State::intern(Node& constant) {
  const size_t hash = NodeTable::hash(constant);
  if (const Node* earlier = constants_.find(constant, hash)) return earlier->output();
  const Value value = constant.output();
  if (!value->contents && can_hold_sizes(value.type())) {
    value->contents = to_dims(value.constant()->ints());
  }
  constants_.insert(&constant, hash);
  graph.body.nodes.push_back(&constant);
  return value;
}

void Builder::State::learn_sizes(Value value) {
  sizes_.learn(value, value.type(), value.contents());
}

void Builder::State::learn_region(const Region& region) {
  for (const Value parameter : region.parameters) learn_sizes(parameter);
  for (const Node* node : region.nodes) {
    for (const Value output : node->outputs) learn_sizes(output);
  }
}

Dim Builder::State::name_element(Value value, Interval range) {
  Dim symbol = graph.new_symbol(range);
  value->contents = Dims{symbol};
  named_.push_back(value);
  learn_sizes(value);
  return symbol;
}

Value Builder::State::sizes(const Dims& dims, bool as_scalar) {
  if (const Value value = try_sizes(dims, as_scalar)) return value;
  // The graph may be older than this builder, or a type may have been refined by hand.
  for (const Region* region : regions_) learn_region(*region);
  if (const Value value = try_sizes(dims, as_scalar)) return value;
  decline(cat("the size ", as_scalar ? to_string(dims[0]) : to_string(dims),
              " cannot be computed from the shape or value of any tensor"),
          "give each dynamic size an input axis of its own, or pin it");
}

Value Builder::State::try_sizes(const Dims& dims, bool as_scalar) {
  const Ints shape = as_scalar ? Ints{} : Ints{std::ssize(dims)};
  if (is_static(dims))
    return constant(Tensor::from_ints(DType::I64, shape, static_values(dims)), {});
  const std::optional<std::vector<SizeSource>> sources = sizes_.sources_of(dims);
  if (!sources) return {};
  const Type type{DType::I64, to_dims(shape)};
  const SizeSource& first = sources->front();
  if (first.is_element && dims == Dims{first.dim} && first.value.type() == type &&
      first.value->contents == dims) {
    return first.value;
  }
  if (mode_ == SizeMode::Concrete) {
    const Value value = sizes_.spell_out(builder_, dims, as_scalar);
    if (!value.constant() && value->producer) value->contents = dims;
    return value;
  }
  Values operands;
  Dims read;
  Ints places;
  for (const SizeSource& source : *sources) {
    operands.push_back(source.value);
    read.push_back(source.dim);
    places.push_back(source.is_element ? -1 - source.index : source.index);
  }
  Node* node =
      new_node(Op::Sizes, std::move(operands),
               {{kSourceSizes, std::move(read)}, {kSourcePlaces, std::move(places)}}, {type});
  node->output()->contents = dims;
  return add(*node).front();
}

void Builder::State::rewrite(const Rewriter& rewriter) {
  check_invariant(regions_.size() == 1, "a rewrite began inside a region");
  remove_dead_nodes(graph);
  constants_ = {};
  nodes_ = {};
  sizes_ = {};
  named_.clear();
  rewriter_ = rewriter ? &rewriter : nullptr;
  const std::vector<Node*> nodes = std::exchange(graph.body.nodes, {});
  learn_region(graph.body);
  replay(graph.body, nodes);
  rewriter_ = nullptr;
  remove_dead_nodes(graph);
}

// Adds `nodes`, which were those of `region`, to the current region.
void Builder::State::replay(Region& region, const std::vector<Node*>& nodes) {
  const OriginPtr outer = origin;
  for (Node* node : nodes) replay(*node);
  region.results = resolved(std::move(region.results));
  origin = outer;
}

void Builder::State::replay(Node& node) {
  origin = node.origin;
  node.inputs = resolved(std::move(node.inputs));
  const size_t first_new_id = graph.value_count();
  if (node.op == Op::Constant) {
    std::optional<Values> replacements = offer(node);
    if (!replacements) replacements = Values{intern(node)};
    if (*replacements != node.outputs) replace(node, *replacements, first_new_id);
    return;
  }
  if (node.op == Op::Sizes) {
    replace(node, {replay_sizes(node)}, first_new_id);
    return;
  }
  // Of a decided If, only the branch that is taken is replayed, and `simplify` does that.
  if (node.op != Op::If || !constant_number(node.input(0))) {
    for (Region& region : node.regions) {
      const std::vector<Node*> nodes = std::exchange(region.nodes, {});
      const Scope scope(*this, region);
      replay(region, nodes);
    }
  }
  settle(node);
}

Value Builder::State::replay_sizes(const Node& node) {
  const Ints places = node.attributes.ints_or(kSourcePlaces, {});
  for (size_t i = 0; i < places.size(); ++i) {
    const bool is_element = places[i] < 0;
    sizes_.learn({node.attributes.at(kSourceSizes).as_dims().at(i), node.input(i),
                  is_element ? -1 - places[i] : places[i], is_element});
  }
  const Dims* contents = node.output().contents();
  check_invariant(contents != nullptr, "a Sizes node has no contents");
  return sizes(*contents, node.output().rank() == 0);
}

}  // namespace opcast
