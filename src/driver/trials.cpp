#include "driver/trials.h"

#include <algorithm>

#include "builder/ops.h"
#include "driver/passes.h"
#include "ir/copy.h"
#include "targets/target.h"

namespace opcast {
namespace {

size_t shared_pass_count() {
  return std::ranges::find(passes(), false, &Pass::suits_any_target) - passes().begin();
}

}  // namespace

Trials::Prepared Trials::prepare_anew(CompileOptions options) const {
  Prepared prepared = {.diagnostics = {.strict = options.strict}};
  const FrontEnd recorded = [&](const FrontEndOptions& real, Diagnostics& diagnostics) {
    const auto ask = [&](const std::function<bool(const FrontEndOptions&)>& question) {
      Answer& answer = prepared.answers.emplace_back(Answer{question});
      return answer.given.emplace(question(real));
    };
    FrontEndOptions watched = real;
    watched.has_optional_type = [&] {
      return ask([](const FrontEndOptions& asked) { return asked.has_optional_type(); });
    };
    watched.takes_domain = [&](const std::string& domain) {
      return ask([domain](const FrontEndOptions& asked) {
        return asked.takes_domain && asked.takes_domain(domain);
      });
    };
    return model_(watched, diagnostics);
  };
  std::map<std::string, Tensor> weights;
  if (!options.fold_weights) options.front_end.open_weights = &weights;
  try {
    std::unique_ptr<Graph> graph = lower_model(recorded, options, prepared.diagnostics);
    const Target none;
    WeightErrors unused;
    run_passes(passes().first(shared_pass_count()),
               {*graph, options, none, 0, prepared.diagnostics, unused});
    prepared.graph = std::move(graph);
  } catch (const UnsupportedError& error) {
    prepared.diagnostics.refusals = error.refusals();
  }
  return prepared;
}

Trials::Prepared& Trials::prepared_for(const CompileOptions& options) {
  const FrontEndOptions asked = front_end_options(options);
  const auto still_holds = [&](const Answer& answer) {
    return answer.given == answer.question(asked);
  };
  for (Prepared& prepared : prepared_) {
    if (std::ranges::all_of(prepared.answers, still_holds)) return prepared;
  }
  return prepared_.emplace_back(prepare_anew(options));
}

const Trials::Outcome& Trials::outcome(const CompileOptions& options) {
  const std::shared_ptr<const Target> target = target_of(options);
  const int opset = options.opset ? *options.opset : choose_opset(*target, std::nullopt);
  const std::pair key(options.target, opset);
  if (const auto known = outcomes_.find(key); known != outcomes_.end()) return known->second;
  Outcome outcome;
  try {
    choose_opset(*target, opset);
    Prepared& prepared = prepared_for(options);
    Diagnostics diagnostics = prepared.diagnostics;
    if (!prepared.graph) throw UnsupportedError(std::move(diagnostics.refusals));
    outcome.notes = finish_compiling(copy_graph(*prepared.graph),
                                     passes().subspan(shared_pass_count()), options, diagnostics)
                        .notes;
  } catch (const UnsupportedError& error) {
    outcome.refusals = error.refusals();
  }
  return outcomes_[key] = std::move(outcome);
}

std::optional<int> Trials::first_that_works(CompileOptions options, const Ints& opsets) {
  options.loaded_target = target_of(options);
  options.after_pass = nullptr;
  for (const int64_t opset : opsets) {
    options.opset = static_cast<int>(opset);
    // What stops a model before any target is known needs no legalising to find.
    const Diagnostics& early = prepared_for(options).diagnostics;
    const bool is_hopeless = !early.refusals.empty() || (early.strict && !early.notes.empty());
    if (!is_hopeless && outcome(options).refusals.empty()) return options.opset;
  }
  return std::nullopt;
}

std::optional<int> Trials::lowest_that_works(const CompileOptions& options) {
  const std::shared_ptr<const Target> target = target_of(options);
  return first_that_works(options, axis_range(target->lowest_opset, target->highest_opset + 1));
}

}  // namespace opcast
