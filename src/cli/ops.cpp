// Lists the ops that have a rule. What it says of each comes from compiling a call for the target.
#include <fnmatch.h>

#include <memory>
#include <set>

#include "aten/rule.h"
#include "cli/commands.h"
#include "cli/json_output.h"
#include "cli/op_samples.h"
#include "cli/terminal.h"
#include "support/interrupt.h"
#include "targets/target.h"

namespace opcast::cli {
namespace {

struct Support {
  std::string op;
  bool has_sample = false;
  std::optional<int> lowest_opset;
  std::string refusal;  // of the sample, at the opset in question
  Strings refused_dtypes;
  Strings noted_dtypes;
  bool is_noted = false;  // the sample itself
};

struct Outcome {
  std::string refusal;
  bool is_noted = false;
};

Outcome attempt(const FrontEnd& model, const CompileOptions& options) {
  try {
    return {.is_noted = !compile(model, options).notes.empty()};
  } catch (const UnsupportedError& error) {
    return {.refusal = error.refusals().front().reason};
  }
}

Support measure(const std::string& op, std::string_view sample, CompileOptions options) {
  const FrontEnd model = sample_model(sample);
  const Outcome outcome = attempt(model, options);
  Support support{
      .op = op, .has_sample = true, .refusal = outcome.refusal, .is_noted = outcome.is_noted};
  for (const DType dtype : outcome.refusal.empty() ? other_dtypes(sample) : std::vector<DType>()) {
    const Outcome other = attempt(sample_model(sample, dtype), options);
    if (!other.refusal.empty()) support.refused_dtypes.push_back(to_string(dtype));
    if (other.is_noted && !outcome.is_noted) support.noted_dtypes.push_back(to_string(dtype));
  }
  const Target& target = *options.loaded_target;
  for (int opset = target.lowest_opset; opset <= target.highest_opset && !support.lowest_opset;
       ++opset) {
    options.opset = opset;
    if (attempt(model, options).refusal.empty()) support.lowest_opset = opset;
  }
  return support;
}

bool matches(const std::string& op, std::string pattern) {
  for (const std::string_view prefix : {"torch.ops.", "torch.", "aten."}) {
    if (pattern.starts_with(prefix)) pattern.erase(0, prefix.size());
  }
  if (pattern.find_first_of("*?[") == std::string::npos) {
    pattern = cat("*", pattern.substr(0, pattern.find('.')), "*");
  }
  const std::string bare = op.substr(op.rfind(':') + 1);
  return fnmatch(pattern.c_str(), op.c_str(), FNM_CASEFOLD) == 0 ||
         fnmatch(pattern.c_str(), bare.c_str(), FNM_CASEFOLD) == 0;
}

std::set<std::string> matching_ops(const std::string& pattern) {
  std::set<std::string> ops;
  Strings bare_names;
  for (const std::string& name : lowering_rules().names()) {
    const std::string op = name.substr(0, name.find('.'));
    bare_names.push_back(op.substr(op.rfind(':') + 1));
    if (matches(op, pattern)) ops.insert(op);
  }
  if (ops.empty()) {
    const std::string match = closest_match(pattern, bare_names);
    print_message(cat("no op matches '", printable(pattern), "'",
                      match.empty() ? "" : cat("; did you mean '", match, "'?"), "\n"));
  }
  return ops;
}

std::string limits_of(const Support& support) {
  if (!support.has_sample) return "(no sample call to try)";
  if (!support.refusal.empty()) return "refused: " + support.refusal;
  Strings limits;
  if (support.is_noted) limits.emplace_back("with a note");
  if (!support.noted_dtypes.empty())
    limits.push_back("a note for " + join(support.noted_dtypes, ", "));
  if (!support.refused_dtypes.empty())
    limits.push_back("not " + join(support.refused_dtypes, ", "));
  return join(limits, "; ");
}

JsonText json_of(const Support& support) {
  return json_object({{"op", support.op},
                      {"tried", support.has_sample},
                      {"lowest_opset", support.lowest_opset},
                      {"refusal", json_or_null(support.refusal)},
                      {"refused_dtypes", json_array_of(support.refused_dtypes)},
                      {"noted_dtypes", json_array_of(support.noted_dtypes)},
                      {"limits", limits_of(support)}});
}

}  // namespace

void run_ops(const Arguments& arguments) {
  CompileOptions options = compile_options(arguments);
  options.suggest_opset = false;
  options.loaded_target = std::make_shared<const Target>(load_target(options.target));
  const int opset = choose_opset(*options.loaded_target, options.opset);
  const auto samples = op_samples();

  Table table = {
      {"op", "lowest opset", cat("limits at opset ", opset, " on ", options.loaded_target->name)}};
  JsonItems objects;
  for (const std::string& op : matching_ops(arguments.pattern)) {
    poll_interrupt();
    const auto sample = samples.find(op);
    const Support support =
        sample == samples.end() ? Support{op} : measure(op, sample->second, options);
    table.push_back(
        {op, support.lowest_opset ? to_string(*support.lowest_opset) : "-", limits_of(support)});
    objects.push_back(json_of(support));
  }
  if (arguments.json) {
    print_json({{"ok", true},
                {"target", options.loaded_target->name},
                {"opset", opset},
                {"ops", json_array(objects)}});
  } else if (!objects.empty()) {
    print(tabulate(table));
  }
}

}  // namespace opcast::cli
