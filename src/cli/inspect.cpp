#include <algorithm>
#include <memory>
#include <utility>

#include "cli/commands.h"
#include "cli/graph_facts.h"
#include "cli/json_output.h"
#include "cli/terminal.h"
#include "driver/passes.h"
#include "driver/trials.h"
#include "frontends/identify.h"
#include "frontends/open_model.h"
#include "targets/target.h"

namespace opcast::cli {
namespace {

using Refusals = std::vector<Refusal>;

struct Description {
  std::string format;
  bool is_complete = false;  // a TorchScript model stops at its first unknown op
  Ports inputs, outputs;
  WeightTotals weights;
  Counts operators;
};

struct Verdict {
  std::string target;
  std::optional<int> lowest_opset;
  int opset = 0;      // the one asked for, or the target's default
  Refusals blockers;  // at that opset
  Refusals below;     // at the opset below the lowest
  std::vector<Note> notes;
};

Description describe(const Arguments& arguments, Trials& trials, CompileOptions options) {
  Description description;
  description.format = is_onnx_file(arguments.path)                          ? "onnx"
                       : identify(arguments.path).format == ModelFormat::Pt2 ? "pt2"
                                                                             : "torchscript";
  options.front_end.keep_opaque = [&](const Origin& call) {
    ++description.operators[call.op];
    return std::optional<std::string>();
  };
  options.after_pass = [&](const FinishedPass& pass) {
    // The first is the front end.
    if (std::exchange(description.is_complete, true)) return;
    description.inputs = inputs_of(pass.graph);
    description.outputs = outputs_of(pass.graph);
    description.weights = total_weights(pass.graph);
  };
  trials.prepare(options);
  return description;
}

Verdict judge(Trials& trials, CompileOptions options) {
  options.loaded_target = target_of(options);
  const Target& target = *options.loaded_target;
  Verdict verdict{.target = target.name, .lowest_opset = trials.lowest_that_works(options)};
  verdict.opset = options.opset ? *options.opset : choose_opset(target, std::nullopt);
  verdict.blockers = trials.outcome(options).refusals;
  verdict.notes = trials.outcome(options).notes;
  if (verdict.lowest_opset > target.lowest_opset) {
    options.opset = *verdict.lowest_opset - 1;
    verdict.below = trials.outcome(options).refusals;
  }
  return verdict;
}

// A few of them, each source line once, indented.
std::string list_refusals(const Refusals& refusals) {
  constexpr size_t kShown = 10;
  Strings places;
  std::string text;
  for (const Refusal& refusal : refusals) {
    const Origin origin = refusal.origin ? *refusal.origin : Origin();
    const std::string place = cat(origin.op, origin.file, origin.line, refusal.reason);
    if (std::ranges::count(places, place) != 0) continue;
    places.push_back(place);
    if (places.size() <= kShown) text += cat("  ", refusal, "\n");
  }
  if (places.size() > kShown)
    text += cat("  and ", places.size() - kShown, " more; --json lists all\n");
  return text;
}

// Targets that are held back by the same things share one section.
void print_obstacles(const std::vector<Verdict>& verdicts) {
  std::vector<std::pair<std::string, Strings>> sections;
  for (const Verdict& verdict : verdicts) {
    const bool is_blocked = !verdict.blockers.empty();
    const std::string text = list_refusals(is_blocked ? verdict.blockers : verdict.below);
    if (text.empty()) continue;
    auto section = std::ranges::find(sections, text, [](const auto& entry) { return entry.first; });
    if (section == sections.end()) section = sections.emplace(sections.end(), text, Strings());
    section->second.push_back(
        cat(printable(verdict.target), " at opset ",
            is_blocked ? verdict.opset : verdict.lowest_opset.value_or(0) - 1));
  }
  for (const auto& [text, places] : sections)
    print(cat("\nwhat blocks ", join(places, ", "), "\n", text));
}

void print_report(const std::string& path, const Description& model,
                  const std::vector<Verdict>& verdicts) {
  Table facts = {{"format", model.format == "pt2"    ? "torch.export archive"
                            : model.format == "onnx" ? "ONNX"
                                                     : "TorchScript"}};
  if (model.is_complete) {
    add_port_rows(facts, "inputs", model.inputs);
    add_port_rows(facts, "outputs", model.outputs);
    facts.push_back({"parameters", cat(counted(model.weights.elements, "value"), " in ",
                                       counted(model.weights.tensors, "tensor"), ", ",
                                       readable_bytes(model.weights.bytes))});
  }
  print(cat(printable(path), "\n", tabulate(facts, "  ")));

  Table operators;
  for (const auto& [op, count] : most_frequent_first(model.operators)) {
    operators.push_back({op, to_string(count)});
  }
  print(cat("\noperators", model.is_complete ? "" : " (up to the first that blocks)", "\n",
            tabulate(operators, "  ")));

  Table targets;
  for (const Verdict& verdict : verdicts) {
    const std::string outcome = !verdict.blockers.empty() ? "blocked"
                                : verdict.notes.empty()
                                    ? "works"
                                    : "works, with " + counted(verdict.notes.size(), "note");
    targets.push_back(
        {verdict.target,
         verdict.lowest_opset ? cat("lowest opset ", *verdict.lowest_opset) : "no opset works",
         cat("at opset ", verdict.opset, ": ", outcome)});
  }
  print("\ntargets\n" + tabulate(targets, "  "));
  print_obstacles(verdicts);
  if (!verdicts[0].notes.empty()) print(cat("\nnotes on ", printable(verdicts[0].target), "\n"));
  for (const Note& note : verdicts[0].notes) print(cat("  ", note, "\n"));
}

void print_json_report(const Description& model, const std::vector<Verdict>& verdicts) {
  JsonFields targets;
  for (const Verdict& verdict : verdicts) {
    targets.emplace_back(verdict.target,
                         json_object({{"lowest_opset", verdict.lowest_opset},
                                      {"opset", verdict.opset},
                                      {"works", verdict.blockers.empty()},
                                      {"blockers", to_json(verdict.blockers)},
                                      {"blockers_below_lowest", to_json(verdict.below)},
                                      {"notes", to_json(verdict.notes)}}));
  }
  print_json({{"ok", true},
              {"format", model.format},
              {"complete", model.is_complete},
              {"inputs", to_json(model.inputs)},
              {"outputs", to_json(model.outputs)},
              {"parameters", json_object({{"tensors", model.weights.tensors},
                                          {"elements", model.weights.elements},
                                          {"bytes", model.weights.bytes}})},
              {"operators", to_json(model.operators)},
              {"targets", json_object(targets)}});
}

}  // namespace

void run_inspect(const Arguments& arguments) {
  CompileOptions options = compile_options(arguments);
  const FrontEnd model = open_model(arguments.path, arguments.convert.model);
  Trials trials(model);
  const Description description = describe(arguments, trials, options);
  std::vector<Verdict> verdicts;
  for (const std::string& target :
       arguments.has_target ? Strings{arguments.convert.target} : builtin_target_names()) {
    options.target = target;
    verdicts.push_back(judge(trials, options));
  }
  if (arguments.json) {
    print_json_report(description, verdicts);
  } else {
    print_report(arguments.path, description, verdicts);
  }
}

}  // namespace opcast::cli
