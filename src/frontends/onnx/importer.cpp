#include "frontends/onnx/importer.h"

#include <algorithm>

#include "frontends/onnx/check_node.h"
#include "legalise/rewrites.h"
#include "targets/onnx_schema.h"

namespace opcast::onnx {
namespace {

// Small integers and single numbers are settings of their nodes, and equal ones should be one.
bool is_parameter(const Tensor& tensor) {
  constexpr int64_t kLongestSetting = 64;
  const bool is_index = tensor.dtype() == DType::I64 || tensor.dtype() == DType::I32;
  return tensor.numel() > (is_index ? kLongestSetting : 1);
}

Value as_constant(Builder& b, const Tensor& tensor, const std::string& name) {
  if (is_parameter(tensor)) return b.constant(tensor, name);
  std::vector<std::byte> bytes(tensor.bytes());
  tensor.read(0, tensor.numel(), bytes.data());
  return b.constant(Tensor::from_bytes(tensor.dtype(), tensor.shape(), std::move(bytes)));
}

// PyTorch names a node "/encoder/layer.0/Add", after the module that called it.
std::string module_of(const FileNode& node) {
  const size_t slash = node.name.rfind('/');
  if (slash == std::string::npos) return node.name;
  std::string path = node.name.substr(0, slash);
  if (path.starts_with('/')) path.erase(0, 1);
  std::ranges::replace(path, '/', '.');
  return path;
}

std::string qualified_name(const FileNode& node) {
  return node.domain.empty() ? node.op_type : cat(node.domain, "::", node.op_type);
}

int64_t opset_of(const FileNode& node, const Opsets& opsets, const Opsets& of_model) {
  for (const Opsets* table : {&opsets, &of_model}) {
    if (const auto found = table->find(node.domain); found != table->end()) return found->second;
  }
  if (node.domain.empty()) throw IllTyped("the file gives no opset for ONNX's own operators");
  return 1;
}

void bind_attributes(Call& c, Expansion& expansion) {
  for (const FileAttribute& attribute : c.node.attributes) {
    expansion.count(attribute);
    if (attribute.reference.empty()) {
      c.bound[attribute.name] = {&attribute, &c.scope};
    } else if (c.scope.arguments().contains(attribute.reference)) {
      c.bound[attribute.name] = c.scope.arguments().at(attribute.reference);
      expansion.count(*c.bound[attribute.name].attribute);
    }
  }
  for (const auto& [name, bound] : c.bound) {
    const FileAttribute& attribute = *bound.attribute;
    if (!attribute.unsupported.empty())
      decline_type(cat("its attribute '", name, "'"), attribute.unsupported);
    if (attribute.value && name != kGuarded) c.attributes.set(name, *attribute.value);
  }
}

std::string operand_types(const Values& inputs) {
  Values given = inputs;
  std::erase(given, Value());
  return join(types_of(given), ", ");
}

}  // namespace

void decline_type(const std::string& what, const std::string& type) {
  decline(cat(what, " is of a type that opcast does not compute with: ", type),
          "cut that part out of the model, and do its work outside");
}

Scope Scope::inside(const Scope& outer) {
  Scope scope(*outer.opsets_, *outer.arguments_);
  scope.outer_ = &outer;
  return scope;
}

const Scope::Binding* Scope::find(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    if (const auto found = scope->bindings_.find(name); found != scope->bindings_.end())
      return &found->second;
  }
  return nullptr;
}

// One more graph that is being built. It restores the origin of the node that holds the graph.
class Importer::Level {
 public:
  Level(Importer& importer, const FileGraph& graph)
      : importer_(importer), origin_(importer.b_.origin()) {
    std::vector<const FileGraph*>& open = importer.open_graphs_;
    if (std::ranges::count(open, &graph) != 0) {
      throw FormatError(
          cat("its functions have a cycle: '", printable(graph.name), "' calls itself"));
    }
    if (std::ssize(open) == kDeepestGraph) {
      throw FormatError(cat("its graphs are nested past the limit of ", kDeepestGraph, " levels"));
    }
    open.push_back(&graph);
  }
  ~Level() {
    importer_.open_graphs_.pop_back();
    importer_.b_.set_origin(origin_);
  }
  Level(const Level&) = delete;
  Level& operator=(const Level&) = delete;

 private:
  Importer& importer_;
  OriginPtr origin_;
};

Values Importer::import_model(const Values& inputs) {
  const BoundAttributes none;
  Scope scope(model_.opsets, none);
  try {
    Values results = enter(model_.graph, scope, inputs, Placement::OwnRegion);
    if (refusals_.empty()) return results;
  } catch (const Abandoned&) {  // NOLINT(bugprone-empty-catch): the refusals say why
  }
  throw UnsupportedError(refusals_);
}

Values Importer::import_subgraph(const BoundAttribute& attribute, const Values& arguments,
                                 Placement placement) {
  const FileGraph& graph = *attribute.attribute->graph;
  if (arguments.size() > graph.inputs.size()) throw IllTyped("its graph has too few inputs");
  Scope scope = Scope::inside(*attribute.scope);
  Values results = enter(graph, scope, arguments, placement);
  if (std::ranges::count(results, Value()) != 0) throw IllTyped("its graph lacks a result");
  return results;
}

Values Importer::enter(const FileGraph& graph, Scope& scope, const Values& arguments,
                       Placement placement) {
  const Level level(*this, graph);
  expansion_.count(graph);
  for (const Declaration& input : graph.inputs) scope.bind(input.name, {});
  for (const Weight& weight : graph.weights) scope.bind(weight.name, {.weight = &weight});
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i]) scope.bind(graph.inputs[i].name, {arguments[i]});
  }
  return run(graph, 0, scope, placement);
}

Values Importer::run(const FileGraph& graph, size_t first_node, Scope& scope, Placement placement) {
  for (size_t node = first_node; node < graph.nodes.size(); ++node) {
    std::optional<Fork> fork;
    try {
      import_node(graph, graph.nodes[node], scope);
    } catch (const Fork& thrown) {
      // The ranks may agree again only in the graph around this one.
      if (placement == Placement::Inlined && !thrown.is_checked) throw;
      fork = thrown;
    }
    if (fork) return run_both_ways(graph, node, scope, *fork);
  }
  Values results;
  for (const Declaration& output : graph.outputs) {
    if (scope.find(output.name) == nullptr) {
      throw FormatError(cat("nothing defines the output '", printable(output.name), "'"));
    }
    results.push_back(value_of(output.name, scope));
  }
  return results;
}

Value Importer::value_of(const std::string& name, const Scope& scope) {
  if (name.empty()) return {};
  const Scope::Binding* binding = scope.find(name);
  if (binding == nullptr) throw IllTyped(cat("nothing defines its input '", name, "'"));
  if (binding->is_refused) throw Abandoned();
  const Weight* weight = binding->weight;
  if (weight == nullptr) return binding->value;
  if (!weight->unsupported.empty()) decline_type(cat("'", name, "'"), weight->unsupported);
  return as_constant(b_, weight->tensor, name);
}

OriginPtr Importer::origin_of(const FileNode& node) {
  const auto origin = std::make_shared<const Origin>(Origin{.call = expansion_.count(node),
                                                            .op = qualified_name(node),
                                                            .name = node.name,
                                                            .module = module_of(node),
                                                            .code = describe(node)});
  // No node of a file can be left whole, but the caller may be counting them.
  if (options_.keep_opaque && reported_.insert(&node).second) options_.keep_opaque(*origin);
  return origin;
}

void Importer::import_node(const FileGraph& graph, const FileNode& node, Scope& scope) {
  const OriginPtr origin = origin_of(node);
  b_.set_origin(origin);
  Call c{*this, scope, b_, node};
  try {
    for (const std::string& name : node.inputs) c.inputs.push_back(value_of(name, scope));
    const Values results = results_of(graph, c);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!c.wants(i)) continue;
      if (i >= results.size() || !results[i]) decline(cat("opcast cannot give its output ", i));
      scope.bind(node.outputs[i], {results[i]});
    }
    return;
  } catch (const Declined& problem) {
    refusals_.push_back({origin, operand_types(c.inputs), problem.what(), problem.advice()});
  } catch (const IllTyped& problem) {
    throw FormatError(printable(cat(describe(node), " is not valid: ", problem.fault())));
  } catch (const Abandoned&) {  // NOLINT(bugprone-empty-catch): an earlier refusal says why
  }
  for (const std::string& name : node.outputs) scope.bind(name, {.is_refused = true});
}

Values Importer::results_of(const FileGraph& graph, Call& c) {
  const FileNode& node = c.node;
  while (!c.inputs.empty() && !c.inputs.back()) c.inputs.pop_back();
  bind_attributes(c, expansion_);
  if (!model_.functions.empty()) {
    const auto function =
        model_.functions.find(function_key(node.domain, node.op_type, node.overload));
    if (function != model_.functions.end()) return call_function(function->second, c);
  }
  c.opset = opset_of(node, c.scope.opsets(), model_.opsets);
  const Rule rule = rules().find(qualified_name(node));
  if (!node.domain.empty()) return foreign_results(graph, c, rule);
  if (rule == nullptr && is_unwritten_onnx_op(node.op_type)) {
    decline("opcast does not read this operator",
            "cut that part out of the model, and do its work outside");
  }
  if (rule == nullptr) return foreign_results(graph, c, nullptr);
  check_node(c);
  Values results = rule(c);
  if (const Tensor* value = node.op_type == "Constant" ? results.front().constant() : nullptr) {
    return {as_constant(b_, *value, node.outputs.front())};
  }
  known_sizes_.follow(c, rule, results);
  return results;
}

Values Importer::call_function(const FileFunction& function, const Call& c) {
  if (c.inputs.size() > function.body.inputs.size()) {
    throw IllTyped("it has more inputs than its function");
  }
  BoundAttributes arguments = c.bound;
  Scope scope(function.opsets, arguments);
  for (const FileAttribute& fallback : function.defaults) {
    expansion_.count(fallback);
    arguments.emplace(fallback.name, BoundAttribute{&fallback, &scope});
  }
  return enter(function.body, scope, c.inputs, Placement::Inlined);
}

}  // namespace opcast::onnx
