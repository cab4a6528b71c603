// What the command says about a graph.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "cli/terminal.h"
#include "ir/graph.h"

namespace opcast::cli {

struct Port {
  std::string name;
  Type type;
};
using Ports = std::vector<Port>;

Ports inputs_of(const Graph& graph);
Ports outputs_of(const Graph& graph);
// Empty for a size that is known only at run time.
std::string axis_name(const Dim& dim);
// One row for each, with `label` in the first.
void add_port_rows(Table& table, const std::string& label, const Ports& ports);

using Counts = std::map<std::string, uint64_t>;
// Without the constants, which are not nodes in the file.
Counts count_ops(const Graph& graph);
std::vector<std::pair<std::string, uint64_t>> most_frequent_first(const Counts& counts);

struct WeightTotals {
  uint64_t tensors = 0;
  uint64_t elements = 0;
  uint64_t bytes = 0;
};
// Of the constants that have PyTorch's names.
WeightTotals total_weights(const Graph& graph);

// Tells the casts that a target or an opset made necessary from the model's own.
class CastLedger {
 public:
  // Call it on the graph before it is fitted to the target.
  void record_own_casts(const Graph& graph);
  // By reason, as in "bool to int32 for Where".
  Counts added_casts(const Graph& graph) const;

 private:
  using Key = std::tuple<int64_t, DType, DType>;  // the PyTorch call, from, to
  static Key key_of(const Node& cast);

  std::set<Key> own_;
};

}  // namespace opcast::cli
