#include "builder/builder.h"

#include <algorithm>
#include <utility>

#include "builder/builder_state.h"
#include "builder/infer.h"
#include "builder/ops.h"
#include "support/error.h"

namespace opcast {

Builder::Builder(Graph& graph, Diagnostics& diagnostics, SizeMode mode)
    : state_(std::make_unique<State>(*this, graph, diagnostics, mode)) {
  check_invariant(graph.builder == nullptr, "a graph has two builders");
  graph.builder = this;
}

Builder::~Builder() { state_->graph.builder = nullptr; }

Graph& Builder::graph() const { return state_->graph; }
Diagnostics& Builder::diagnostics() const { return state_->diagnostics; }
bool Builder::strict() const { return diagnostics().strict; }

void Builder::note(NoteKind kind, std::string message) {
  diagnostics().note(kind, std::move(message), origin());
}

const OriginPtr& Builder::origin() const { return state_->origin; }

void Builder::set_origin(OriginPtr origin) {
  ++state_->calls;
  state_->origin = std::move(origin);
}

Value Builder::emit(Op op, Values inputs, Attributes attributes) {
  return emit_all(op, std::move(inputs), std::move(attributes)).front();
}

Values Builder::emit_all(Op op, Values inputs, Attributes attributes) {
  Types types = infer_types(graph(), op, inputs, attributes);
  return emit_typed(op, std::move(inputs), std::move(attributes), std::move(types));
}

Values Builder::emit_typed(Op op, Values inputs, Attributes attributes, Types types,
                           std::vector<Region> regions) {
  if (op == Op::Constant) return {constant(attributes.at("value").as_tensor())};
  Node* node = state_->new_node(op, std::move(inputs), std::move(attributes), std::move(types));
  node->regions = std::move(regions);
  return state_->add(*node);
}

Value Builder::input(std::string name, Type type) {
  const Value value = graph().new_value(std::move(type));
  value->name = std::move(name);
  graph().body.parameters.push_back(value);
  state_->learn_sizes(value);
  return value;
}

Value Builder::constant(Tensor tensor, std::string name) {
  return state_->constant(std::move(tensor), std::move(name));
}

Value Builder::scalar(double value, DType dtype) {
  return constant(Tensor::from_floats(dtype, {}, {value}));
}

Value Builder::integer(int64_t value, DType dtype) {
  return constant(Tensor::from_ints(dtype, {}, {value}));
}

Value Builder::ints(const Ints& values) {
  return constant(Tensor::from_ints(DType::I64, {std::ssize(values)}, values));
}

Value Builder::size(const Dim& dim) { return state_->sizes({dim}, true); }
Value Builder::sizes(const Dims& dims) { return state_->sizes(dims, false); }

Dim Builder::as_dim(Value value, Interval range) {
  const DType dtype = value.dtype();
  if (!is_integer_or_bool(dtype) || known_different(value.numel(), 1)) {
    decline(cat("one integer is needed here, not ", value.type()));
  }
  if (const Dims* contents = value.contents()) return contents->front();
  const Value number = cast(value.shape() == Dims{1} ? value : reshape(value, {}), DType::I64);
  if (const Dims* contents = number.contents()) return contents->front();
  range.low = std::max(range.low, lowest_integer(dtype));
  range.high = std::min(range.high, highest_integer(dtype));
  return state_->name_element(number, range);
}

Region Builder::region(const Types& parameters, const std::function<Values(const Values&)>& body) {
  Region built;
  for (const Type& type : parameters) built.parameters.push_back(graph().new_value(type));
  extend(built, [&] { built.results = body(built.parameters); });
  return built;
}

void Builder::extend(Region& region, const std::function<void()>& body) {
  const State::Scope scope(*state_, region);
  body();
}

Builder::Checkpoint Builder::checkpoint() const {
  return {state_->current().nodes.size(), state_->mark(), diagnostics().notes.size()};
}

std::vector<Node*> Builder::nodes_since(const Checkpoint& checkpoint) const {
  const std::vector<Node*>& nodes = state_->current().nodes;
  std::vector<Node*> added(nodes.begin() + static_cast<ptrdiff_t>(checkpoint.nodes), nodes.end());
  std::erase_if(added, [](const Node* node) { return node->op == Op::Constant; });
  return added;
}

void Builder::roll_back(const Checkpoint& checkpoint) {
  state_->drop_nodes_since(checkpoint.nodes);
  state_->forget_since(checkpoint.log);
  std::vector<Note>& notes = diagnostics().notes;
  notes.erase(notes.begin() + static_cast<ptrdiff_t>(checkpoint.notes), notes.end());
}

void Builder::rewrite(const Rewriter& rewriter) { state_->rewrite(rewriter); }

}  // namespace opcast
