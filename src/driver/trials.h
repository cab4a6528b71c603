// Tries one model on many targets and opsets, and does once what those compilations share.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "driver/compile.h"

namespace opcast {

// From one call to the next, the options may differ only in their target and opset.
class Trials {
 public:
  struct Outcome {
    std::vector<Refusal> refusals;  // none if it compiles
    std::vector<Note> notes;
  };

  explicit Trials(const FrontEnd& model) : model_(model) {}

  // What `compile` gives at exactly this opset, or at the target's default.
  const Outcome& outcome(const CompileOptions& options);
  // The first of `opsets` at which it succeeds, whatever `options.opset` is.
  std::optional<int> first_that_works(CompileOptions options, const Ints& opsets);
  // The same for all of the target's opsets.
  std::optional<int> lowest_that_works(const CompileOptions& options);
  // Does the shared work now, for a caller whose options have hooks that watch it.
  void prepare(const CompileOptions& options) { prepared_for(options); }

 private:
  // A front end may ask about the target. Its graph serves every target that answers alike.
  struct Answer {
    std::function<bool(const FrontEndOptions&)> question;
    std::optional<bool> given;  // absent if asking failed
  };
  // The model after the passes that know no target.
  struct Prepared {
    std::vector<Answer> answers;
    std::unique_ptr<Graph> graph;  // null if a refusal ended the work
    Diagnostics diagnostics;
  };

  Prepared& prepared_for(const CompileOptions& options);
  Prepared prepare_anew(CompileOptions options) const;

  const FrontEnd& model_;
  std::deque<Prepared> prepared_;
  std::map<std::pair<std::string, int>, Outcome> outcomes_;  // by target and opset
};

}  // namespace opcast
