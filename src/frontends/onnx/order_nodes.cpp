// ONNX asks for sorted nodes, but runtimes take any order, and graph editors rely on that.
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "frontends/onnx/model.h"

namespace opcast::onnx {
namespace {

using Names = std::unordered_set<std::string>;

class Sorter {
 public:
  explicit Sorter(FileGraph& graph)
      : graph_(graph), needs_(graph.nodes.size()), states_(graph.nodes.size(), State::Unneeded) {}

  // Returns the names that the graph takes from those around it.
  Names sort() && {
    find_definitions();
    mark_needed();
    std::vector<size_t> order;
    for (size_t node = 0; node < states_.size(); ++node) place(node, order);
    std::vector<FileNode> sorted;
    sorted.reserve(order.size());
    for (const size_t node : order) sorted.push_back(std::move(graph_.nodes[node]));
    graph_.nodes = std::move(sorted);
    return std::move(outer_);
  }

 private:
  enum class State : uint8_t { Unneeded, Needed, Open, Placed };
  static constexpr size_t kGiven = SIZE_MAX;  // stands for the producer of an input or a weight

  void find_definitions() {
    for (const Declaration& input : graph_.inputs) producers_[input.name] = kGiven;
    for (const Weight& weight : graph_.weights) producers_[weight.name] = kGiven;
    for (size_t node = 0; node < graph_.nodes.size(); ++node) {
      for (const std::string& name : graph_.nodes[node].outputs) {
        if (name.empty() || producers_.emplace(name, node).second) continue;
        throw FormatError(cat("the value '", printable(name), "' is defined twice"));
      }
    }
  }

  void mark_needed() {
    std::vector<size_t> pending;
    const auto need = [&](const std::string& name, std::vector<size_t>& needs) {
      if (name.empty()) return;
      const auto producer = producers_.find(name);
      if (producer == producers_.end()) {
        outer_.insert(name);
      } else if (const size_t node = producer->second; node != kGiven) {
        needs.push_back(node);
        if (std::exchange(states_[node], State::Needed) == State::Unneeded) pending.push_back(node);
      }
    };
    std::vector<size_t> roots;
    for (const Declaration& output : graph_.outputs) need(output.name, roots);
    while (!pending.empty()) {
      const size_t node = pending.back();
      pending.pop_back();
      for (const std::string& name : graph_.nodes[node].inputs) need(name, needs_[node]);
      for (const FileAttribute& attribute : graph_.nodes[node].attributes) {
        if (!attribute.graph) continue;
        for (const std::string& name : Sorter(*attribute.graph).sort()) need(name, needs_[node]);
      }
    }
  }

  // Places a node after those that it needs, which leaves a sorted graph as it is.
  void place(size_t root, std::vector<size_t>& order) {
    if (states_[root] != State::Needed) return;
    std::vector<size_t> path = {root};
    while (!path.empty()) {
      const size_t node = path.back();
      states_[node] = State::Open;
      if (needs_[node].empty()) {
        states_[node] = State::Placed;
        order.push_back(node);
        path.pop_back();
        continue;
      }
      const size_t needed = needs_[node].back();
      needs_[node].pop_back();
      if (states_[needed] == State::Open) {
        throw FormatError(cat("its graph has a cycle: ", printable(describe(graph_.nodes[needed])),
                              " needs its own result"));
      }
      if (states_[needed] == State::Needed) path.push_back(needed);
    }
  }

  FileGraph& graph_;
  std::unordered_map<std::string_view, size_t> producers_;
  std::vector<std::vector<size_t>> needs_;
  std::vector<State> states_;
  Names outer_;
};

}  // namespace

void order_nodes(FileGraph& graph) { Sorter(graph).sort(); }

}  // namespace opcast::onnx
