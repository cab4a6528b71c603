// Walks a file's graphs: resolves names, expands functions, and gives each node to its rule.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "driver/front_end.h"
#include "frontends/onnx/call.h"
#include "frontends/onnx/expansion.h"
#include "frontends/onnx/known_sizes.h"

namespace opcast::onnx {

// Declines because `what` is of a type that the IR lacks.
[[noreturn]] void decline_type(const std::string& what, const std::string& type);

// Thrown when a graph's results need a node that has been refused.
struct Abandoned {};

// Thrown by an If whose branches give different ranks, which no value of the IR can stand for.
struct Fork {
  Value condition;
  bool likelier_side;
  bool is_checked;  // whether the likelier side fails at run time where the other is meant
};

// Whether a subgraph's nodes go straight into the region of the node that holds it.
enum class Placement : uint8_t { Inlined, OwnRegion };

// The names that one graph sees.
class Scope {
 public:
  // Of the model's graph or of a function, which see no other names.
  Scope(const Opsets& opsets, const BoundAttributes& arguments)
      : opsets_(&opsets), arguments_(&arguments) {}
  static Scope inside(const Scope& outer);

  struct Binding {
    Value value;                     // null for an omitted argument of a function
    const Weight* weight = nullptr;  // becomes a constant when it is used
    bool is_refused = false;
  };
  void bind(std::string_view name, Binding binding) { bindings_[name] = binding; }
  const Binding* find(std::string_view name) const;

  const Opsets& opsets() const { return *opsets_; }
  const BoundAttributes& arguments() const { return *arguments_; }

 private:
  const Scope* outer_ = nullptr;
  const Opsets* opsets_;
  const BoundAttributes* arguments_;
  std::unordered_map<std::string_view, Binding> bindings_;
};

class Importer {
 public:
  Importer(const Model& model, const FrontEndOptions& options, Builder& b)
      : model_(model), options_(options), b_(b), expansion_(model) {}

  // Builds the model's graph. A null input takes its initializer. Throws UnsupportedError.
  Values import_model(const Values& inputs);
  // Builds a subgraph in the current region.
  Values import_subgraph(const BoundAttribute& attribute, const Values& arguments,
                         Placement placement);
  // The side of a Fork that is being built.
  std::optional<bool> assumed(Value condition) const;

  // Says what a name in the file's declarations stands for.
  void name_size(const std::string& name, const Dim& size) { named_sizes_.emplace(name, size); }
  // Declared sizes no longer hold once the user has changed those of the inputs.
  void distrust_declared_sizes() { trusts_sizes_ = false; }
  // Nothing unless the dtype and the rank are declared.
  std::optional<Type> type_of(const DeclaredType& declared) const;

  KnownSizes& known_sizes() { return known_sizes_; }

 private:
  class Level;

  Values enter(const FileGraph& graph, Scope& scope, const Values& arguments, Placement placement);
  Values run(const FileGraph& graph, size_t first_node, Scope& scope, Placement placement);
  Values run_both_ways(const FileGraph& graph, size_t node, const Scope& scope, const Fork& fork);
  void import_node(const FileGraph& graph, const FileNode& node, Scope& scope);
  Values results_of(const FileGraph& graph, Call& c);
  Values call_function(const FileFunction& function, const Call& c);
  Values foreign_results(const FileGraph& graph, const Call& c, Rule rule);
  std::optional<Types> declared_results(const FileGraph& graph, const FileNode& node);
  Value value_of(const std::string& name, const Scope& scope);
  OriginPtr origin_of(const FileNode& node);

  const Model& model_;
  const FrontEndOptions& options_;
  Builder& b_;
  Expansion expansion_;
  KnownSizes known_sizes_;
  std::vector<Refusal> refusals_;
  std::map<std::string, Dim> named_sizes_;
  bool trusts_sizes_ = true;
  std::map<const FileGraph*, std::unordered_map<std::string_view, const DeclaredType*>> declared_;
  std::vector<const FileGraph*> open_graphs_;
  std::unordered_set<const FileNode*> reported_;
  std::vector<std::pair<Value, bool>> assumptions_;
  int fork_trials_ = 0;
  int forks_kept_ = 0;
  int unsettled_forks_ = 0;
};

}  // namespace opcast::onnx
