#include "driver/compile.h"

#include <algorithm>
#include <utility>

#include "driver/interface.h"
#include "legalise/legalise.h"
#include "legalise/narrow.h"
#include "legalise/unsigned_weights.h"
#include "optimise/optimise.h"
#include "optimise/pack_heads.h"
#include "target/target.h"

namespace opcast {
namespace {

void passed(std::string_view pass, const Graph& graph, const CompileOptions& options) {
  if (options.after_pass) options.after_pass(pass, graph);
}

std::string without_overload(const std::string& op) { return op.substr(0, op.find('.')); }

// The "domain::OpType" that the user wants for an op, or empty.
std::string custom_node_for(const std::string& op, const CompileOptions& options) {
  for (const std::string& name : {op, without_overload(op)}) {
    if (const auto found = options.custom_nodes.find(name); found != options.custom_nodes.end())
      return found->second;
  }
  return {};
}

// What is still a PyTorch call becomes a custom node or a refusal.
void settle_torch_calls(Graph& graph, const CompileOptions& options, Diagnostics& diagnostics) {
  bool has_calls = false;
  for_each_node(graph.body,
                [&](const Node& node) { has_calls = has_calls || node.op == Op::Torch; });
  if (!has_calls) return;
  Builder builder(graph, diagnostics);
  builder.rewrite([&](const Node& node) -> std::optional<Values> {
    if (node.op != Op::Torch || !node.attributes.has("reason")) return std::nullopt;
    const std::string& op = node.attributes.at("op").as_string();
    std::string custom = custom_node_for(op, options);
    if (custom.empty() && options.fallthrough) custom = without_overload(op);
    const size_t separator = custom.rfind("::");
    if (separator != std::string::npos)
      return emit_custom_node(builder, node, custom.substr(0, separator),
                              custom.substr(separator + 2));
    diagnostics.refuse(refusal_for(node));
    return std::nullopt;
  });
}

void check_boundary(const Graph& graph, Diagnostics& diagnostics) {
  const auto check = [&](const std::string& name, Value value) {
    if (!is_complex(value.dtype()) && !is_quantized(value.dtype())) return;
    diagnostics.refuse(
        {value->producer != nullptr ? value->producer->origin : nullptr, "",
         cat(name, " is ", value.dtype(), ", which ONNX runtimes cannot take or return"),
         is_complex(value.dtype()) ? "pass it as torch.view_as_real of it"
                                   : "pass it dequantized"});
  };
  for (const Value input : graph.body.parameters) check(input->name, input);
  for (size_t i = 0; i < graph.body.results.size(); ++i)
    check(graph.output_names[i], graph.body.results[i]);
  if (graph.body.results.empty())
    diagnostics.refuse(
        {nullptr, "", "the model returns no tensor", "return the values that you need"});
}

bool has_optional_type(const CompileOptions& options) {
  constexpr int kFirstOpset = 15;
  const Target target = load_target(options.target);
  return choose_opset(target, options.opset) >= kFirstOpset &&
         (!target.lists_kernels || target.ops.contains(Op::OptionalHasElement));
}

Compiled compile_once(const FrontEnd& model, CompileOptions options) {
  std::map<std::string, Tensor> weights;
  if (!options.fold_weights) options.lowering.open_weights = &weights;
  Diagnostics diagnostics = {.strict = options.strict};
  Compiled compiled = compile_graph(lower_model(model, options, diagnostics), options, diagnostics);
  if (!weights.empty()) close_weights(*compiled.graph, weights);
  return compiled;
}

// The first of `opsets` that works.
std::optional<int> search_opsets(const FrontEnd& model, CompileOptions options,
                                 const Ints& opsets) {
  options.after_pass = nullptr;
  // No opset helps a model that cannot be lowered, so look at that once.
  Diagnostics diagnostics = {.strict = options.strict};
  try {
    const std::unique_ptr<Graph> graph = lower_model(model, options, diagnostics);
    check_boundary(*graph, diagnostics);
    settle_torch_calls(*graph, options, diagnostics);
    diagnostics.throw_if_refused();
  } catch (const UnsupportedError&) {
    return std::nullopt;
  }
  for (const int64_t opset : opsets) {
    options.opset = static_cast<int>(opset);
    try {
      compile_once(model, options);
      return options.opset;
    } catch (const UnsupportedError&) {
      continue;
    }
  }
  return std::nullopt;
}

}  // namespace

const Strings& pass_names() {
  static const Strings names = {"lower", "optimise", "narrow", "legalise", "spell"};
  return names;
}

std::unique_ptr<Graph> lower_model(const FrontEnd& model, const CompileOptions& options,
                                   Diagnostics& diagnostics) {
  LoweringOptions lowering_options = options.lowering;
  lowering_options.has_optional_type = [&] { return has_optional_type(options); };
  if (!options.custom_nodes.empty()) {
    lowering_options.keep_in_torch = [&](const Origin& origin) -> std::optional<std::string> {
      if (!custom_node_for(origin.op, options).empty()) return "it is mapped to a custom node";
      return options.lowering.keep_in_torch ? options.lowering.keep_in_torch(origin) : std::nullopt;
    };
  }
  auto graph = std::make_unique<Graph>();
  {
    Builder builder(*graph, diagnostics);
    Lowering lowering(builder, lowering_options);
    try {
      model(lowering);
      lowering.finish();
    } catch (const Declined& problem) {
      if (diagnostics.refusals.empty() || diagnostics.refusals.back().reason != problem.what()) {
        diagnostics.refuse({builder.origin(), "", problem.what(), problem.advice()});
      }
      diagnostics.throw_if_refused();
    }
  }
  remove_dead_nodes(*graph);
  rename_boundary(*graph, options.input_names, options.output_names);
  passed("lower", *graph, options);
  return graph;
}

Compiled compile_graph(std::unique_ptr<Graph> graph, const CompileOptions& options,
                       Diagnostics& diagnostics) {
  const auto target = std::make_shared<Target>(options.loaded_target ? *options.loaded_target
                                                                     : load_target(options.target));
  target->int32 = target->int32 || options.int32;
  const int opset = choose_opset(*target, options.opset);
  const size_t refusals = diagnostics.refusals.size();
  check_boundary(*graph, diagnostics);
  const bool can_go_on = diagnostics.refusals.size() == refusals;
  try {
    settle_torch_calls(*graph, options, diagnostics);
    if (!can_go_on) diagnostics.throw_if_refused();

    if (options.optimise) optimise(*graph, {}, diagnostics);
    passed("optimise", *graph, options);

    if (target->implies_int32())
      narrow_to_int32(*graph, declared_ranges(*graph, options), diagnostics);
    if (target->implies_float32()) narrow_to_float32(*graph, diagnostics);
    passed("narrow", *graph, options);

    if (target->name == "onnxruntime") make_weights_unsigned(*graph, diagnostics);
    // This runs even after a refusal, so that one run lists them all.
    legalise(*graph, *target, opset, diagnostics);
    passed("legalise", *graph, options);
  } catch (const Declined& problem) {
    diagnostics.refuse({nullptr, "", problem.what(), problem.advice()});
  }
  diagnostics.throw_if_refused();

  // Other targets take attention with four axes only, or have not been tried with three.
  if (options.optimise && (target->name == "onnxruntime" || target->name == "onnx")) {
    pack_attention_heads(*graph, diagnostics);
  }
  spell_for_opset(*graph, *target, opset);
  passed("spell", *graph, options);
  verify_legal(*graph, *target, opset);
  record_assumptions(*graph, diagnostics.notes);
  return {std::move(graph), target, opset, diagnostics.notes};
}

Compiled compile(const FrontEnd& model, const CompileOptions& options) {
  try {
    return compile_once(model, options);
  } catch (const UnsupportedError& error) {
    if (!options.suggest_opset) throw;
    const Target target = load_target(options.target);
    const int asked = choose_opset(target, options.opset);
    const Ints older = axis_range(target.lowest_opset, asked);
    Ints candidates = axis_range(asked + 1, target.highest_opset + 1);
    if (options.opset) {
      candidates.insert(candidates.end(), older.begin(), older.end());
    } else {
      // A runtime can lose a kernel in a newer opset, so the default gives way to one that has it.
      CompileOptions lowered = options;
      lowered.opset = search_opsets(model, options, {older.rbegin(), older.rend()});
      if (lowered.opset) return compile_once(model, lowered);
    }
    const std::optional<int> works = search_opsets(model, options, candidates);
    if (!works) throw;
    std::vector<Refusal> refusals = error.refusals();
    for (Refusal& refusal : refusals) {
      refusal.advice = cat(
          "use opset ", *works, ", the lowest ", *works > asked ? cat("above ", asked, " ") : "",
          "that works for this model", refusal.advice.empty() ? "" : "; or ", refusal.advice);
    }
    throw UnsupportedError(std::move(refusals));
  }
}

std::optional<int> lowest_opset(const FrontEnd& model, const CompileOptions& options) {
  const Target target = load_target(options.target);
  return search_opsets(model, options, axis_range(target.lowest_opset, target.highest_opset + 1));
}

}  // namespace opcast
