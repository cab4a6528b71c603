#include "driver/compile.h"

#include <chrono>
#include <cstdlib>
#include <utility>

#include "builder/ops.h"
#include "builder/verify.h"
#include "driver/interface.h"
#include "driver/passes.h"
#include "driver/trials.h"
#include "targets/target.h"

namespace opcast {
namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* kFrontEndPass = "lower";

// The tests set this variable, so that a broken graph is blamed on the pass that broke it.
bool verifies_each_pass() {
  static const bool is_set = std::getenv("OPCAST_VERIFY_IR") != nullptr;
  return is_set;
}

void finish_pass(std::string_view name, Clock::time_point start, const Graph& graph,
                 const CompileOptions& options) {
  const std::chrono::duration<double> elapsed = Clock::now() - start;
  if (options.after_pass) options.after_pass({name, graph, elapsed.count()});
  if (verifies_each_pass()) verify_graph(graph, cat("after the pass '", name, "'"));
}

bool has_optional_type(const CompileOptions& options) {
  constexpr int kFirstOpset = 15;
  const std::shared_ptr<const Target> target = target_of(options);
  return choose_opset(*target, options.opset) >= kFirstOpset &&
         (!target->lists_kernels || target->ops.contains(Op::OptionalHasElement));
}

Compiled compile_once(const FrontEnd& model, CompileOptions options) {
  std::map<std::string, Tensor> weights;
  if (!options.fold_weights) options.front_end.open_weights = &weights;
  Diagnostics diagnostics = {.strict = options.strict};
  Compiled compiled = compile_graph(lower_model(model, options, diagnostics), options, diagnostics);
  if (!weights.empty()) close_weights(*compiled.graph, weights);
  return compiled;
}

// Compiles at an opset above the default. The note that says so is no assumption, so `strict`
// lets it pass.
Compiled step_up(const FrontEnd& model, CompileOptions options, int usual, int opset,
                 const Refusal& cause) {
  options.opset = opset;
  Compiled compiled = compile_once(model, options);
  compiled.notes.push_back({NoteKind::Opset,
                            cat("the file is at opset ", opset, " and not the default ", usual,
                                ", so older runtimes may not load it: ", cause.reason),
                            cause.origin});
  return compiled;
}

}  // namespace

Strings pass_names() {
  Strings names = {kFrontEndPass};
  for (const Pass& pass : passes()) names.emplace_back(pass.name);
  return names;
}

std::shared_ptr<const Target> target_of(const CompileOptions& options) {
  const std::shared_ptr<const Target>& loaded = options.loaded_target;
  if (loaded && (loaded->int32 || !options.int32)) return loaded;
  const auto target = std::make_shared<Target>(loaded ? *loaded : load_target(options.target));
  target->int32 = target->int32 || options.int32;
  return target;
}

FrontEndOptions front_end_options(const CompileOptions& options) {
  FrontEndOptions asked = options.front_end;
  asked.has_optional_type = [&] { return has_optional_type(options); };
  asked.takes_domain = [&, target = options.loaded_target](const std::string& domain) mutable {
    if (!target) target = target_of(options);
    const auto& also = options.front_end.takes_domain;
    return options.fallthrough || lists_domain(*target, domain) || (also && also(domain));
  };
  if (!options.custom_nodes.empty()) {
    asked.keep_opaque = [&](const Origin& origin) -> std::optional<std::string> {
      if (!custom_node_for(origin.op, options.custom_nodes).empty())
        return "it is mapped to a custom node";
      return options.front_end.keep_opaque ? options.front_end.keep_opaque(origin) : std::nullopt;
    };
  }
  return asked;
}

std::unique_ptr<Graph> lower_model(const FrontEnd& model, const CompileOptions& options,
                                   Diagnostics& diagnostics) {
  const Clock::time_point start = Clock::now();
  std::unique_ptr<Graph> graph = model(front_end_options(options), diagnostics);
  remove_dead_nodes(*graph);
  rename_boundary(*graph, options.input_names, options.output_names);
  finish_pass(kFrontEndPass, start, *graph, options);
  return graph;
}

Compiled compile_graph(std::unique_ptr<Graph> graph, const CompileOptions& options,
                       Diagnostics& diagnostics) {
  return finish_compiling(std::move(graph), passes(), options, diagnostics);
}

void run_passes(std::span<const Pass> some, const Compilation& c) {
  for (const Pass& pass : some) {
    if (pass.needs_legal_graph) c.diagnostics.throw_if_refused();
    const Clock::time_point start = Clock::now();
    try {
      pass.run(c);
    } catch (const Declined& problem) {
      c.diagnostics.refuse({nullptr, "", problem.what(), problem.advice()});
      c.diagnostics.throw_if_refused();
    }
    finish_pass(pass.name, start, c.graph, c.options);
  }
}

Compiled finish_compiling(std::unique_ptr<Graph> graph, std::span<const Pass> remaining,
                          const CompileOptions& options, Diagnostics& diagnostics) {
  const std::shared_ptr<const Target> target = target_of(options);
  const int opset = choose_opset(*target, options.opset);
  WeightErrors weight_errors;
  run_passes(remaining, {*graph, options, *target, opset, diagnostics, weight_errors});
  label_output_axes(*graph);
  record_assumptions(*graph, diagnostics.notes);
  return {std::move(graph), target, opset, diagnostics.notes, std::move(weight_errors)};
}

Compiled compile(const FrontEnd& model, const CompileOptions& options) {
  bool is_lowered = false;
  const FrontEnd watched = [&](const FrontEndOptions& asked, Diagnostics& diagnostics) {
    std::unique_ptr<Graph> graph = model(asked, diagnostics);
    is_lowered = true;
    return graph;
  };
  try {
    return compile_once(watched, options);
  } catch (const UnsupportedError& error) {
    // No opset helps a model that its front end gives up on.
    if (!options.suggest_opset || !is_lowered) throw;
    Trials trials(model);
    const Target target = load_target(options.target);
    const int asked = choose_opset(target, options.opset);
    const Ints older = axis_range(target.lowest_opset, asked);
    Ints candidates = axis_range(asked + 1, target.highest_opset + 1);
    if (options.opset) {
      candidates.insert(candidates.end(), older.begin(), older.end());
    } else {
      // A runtime can lose a kernel in a newer opset, so the default gives way to one that has it.
      CompileOptions lowered = options;
      lowered.opset = trials.first_that_works(options, {older.rbegin(), older.rend()});
      if (lowered.opset) return compile_once(model, lowered);
    }
    const std::optional<int> works = trials.first_that_works(options, candidates);
    if (!works) throw;
    if (!options.opset) return step_up(model, options, asked, *works, error.refusals().at(0));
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
  return Trials(model).lowest_that_works(options);
}

}  // namespace opcast
